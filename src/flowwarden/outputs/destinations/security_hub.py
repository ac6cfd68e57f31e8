"""AWS Security Hub, in its finding format (ASFF)."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flowwarden.aws import aws_client, aws_errors, error_code
from flowwarden.model.finding import Finding, iso_time
from flowwarden.model.kinds import KINDS
from flowwarden.outputs.destinations.destination import Destination, RateLimitedError

if TYPE_CHECKING:
    from flowwarden.state.findings import Alert

_TITLE_LENGTH, _DESCRIPTION_LENGTH, _FIELD_LENGTH, _ID_LENGTH = 256, 1024, 2048, 512
# The type, its word in an ARN, and how AWS spells such an id. Other clouds' logs fill the same fields with names.
_RESOURCE_TYPES = {
    "instance_id": ("AwsEc2Instance", "instance", "i-[0-9a-f]+"),
    "interface_id": ("AwsEc2NetworkInterface", "network-interface", "eni-[0-9a-f]+"),
    "vpc_id": ("AwsEc2Vpc", "vpc", "vpc-[0-9a-f]+"),
}
# A log may give "unknown" as the owner of an interface that an AWS service made.
_AWS_ACCOUNT, _AWS_REGION = r"[0-9]{12}|unknown", r"[a-z]+(-[a-z]+)+-[0-9]+"
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}
_THROTTLING = ("TooManyRequestsException", "LimitExceededException", "ThrottlingException")


@dataclass(frozen=True, kw_only=True)
class SecurityHub(Destination):
    kind = "security_hub"
    # The most that a call takes. Each finding is cut to a few kB, far below the limits on size.
    batch_size = 100

    # Default: that of the AWS configuration.
    region: str | None = None

    @cached_property
    def client(self) -> Any:
        return aws_client("securityhub", region=self.region)

    @cached_property
    def _partition_and_account(self) -> tuple[str, str]:
        caller = aws_client("sts", region=self.region).get_caller_identity()
        return caller["Arn"].split(":")[1], caller["Account"]

    def prepare(self) -> None:
        _ = self.client

    def send(self, batch: Sequence["Alert"]) -> dict[int, str]:
        with aws_errors("Security Hub", OSError):
            try:
                reply = self.client.batch_import_findings(Findings=[self._as_asff(alert) for alert in batch])
            except self.client.exceptions.ClientError as error:
                if error_code(error) in _THROTTLING:
                    raise RateLimitedError(f"Security Hub: {error_code(error)}") from error
                raise
        # A call that succeeds may still have refused some.
        errors = {
            entry["Id"]: f"{entry['ErrorCode']}: {entry['ErrorMessage']}" for entry in reply.get("FailedFindings", [])
        }
        return {at: errors[alert.finding.id] for at, alert in enumerate(batch) if alert.finding.id in errors}

    def _as_asff(self, alert: "Alert") -> dict[str, Any]:
        finding, region = alert.finding, self.client.meta.region_name
        partition, account = self._partition_and_account
        provider = {
            "Severity": {"Label": finding.severity.upper()},
            "Types": [KINDS[finding.kind].asff_type],
        }
        details = {name: getattr(finding, name) for name in ("source", "target", "port", "flows", "campaign")}
        details["measured"] = json.dumps(finding.evidence.get("measured", {}))
        times = {"FirstObservedAt": finding.first_seen, "LastObservedAt": finding.last_seen}
        times |= {"CreatedAt": datetime.fromtimestamp(alert.stored_s, UTC)}
        times |= {"UpdatedAt": datetime.fromtimestamp(alert.updated_s, UTC)}
        return {
            "SchemaVersion": "2018-10-08",
            "Id": finding.id,
            "ProductArn": f"arn:{partition}:securityhub:{region}:{account}:product/{account}/default",
            "GeneratorId": f"flowwarden/{finding.kind}",
            "AwsAccountId": account,
            **{name: iso_time(time) for name, time in times.items() if time},
            "Title": finding.title[:_TITLE_LENGTH],
            "Description": finding.summary[:_DESCRIPTION_LENGTH],
            "Resources": self._resources(finding),
            **provider,
            "FindingProviderFields": provider,
            "ProductFields": {
                f"flowwarden/{name}": str(value)[:_FIELD_LENGTH] for name, value in details.items() if value
            },
        }

    def _resources(self, finding: Finding) -> list[dict[str, str]]:
        """The hub's own account and region stand in only where an AWS log does not give them."""
        ids, (partition, account) = finding.evidence.get("resource", {}), self._partition_and_account
        owner, region = ids.get("account_id", account), ids.get("region", self.client.meta.region_name)
        is_aws = re.fullmatch(_AWS_ACCOUNT, owner) and re.fullmatch(_AWS_REGION, region)
        partition = next((name for prefix, name in _PARTITIONS.items() if region.startswith(prefix)), partition)
        place, resources = f"arn:{partition}:ec2:{region}:{account if owner == 'unknown' else owner}", []
        for name, (kind, word, spelling) in _RESOURCE_TYPES.items():
            if name not in ids:
                continue
            if is_aws and re.fullmatch(spelling, ids[name]):
                arn = f"{place}:{word}/{ids[name]}"
                resources.append({"Type": kind, "Id": arn[:_ID_LENGTH], "Partition": partition, "Region": region})
            else:
                path = "/".join(filter(None, [ids.get("account_id"), word, ids[name]]))
                resources.append({"Type": "Other", "Id": path[:_ID_LENGTH]})
        return resources or [{"Type": "Other", "Id": finding.local_host or finding.target or "network"}]
