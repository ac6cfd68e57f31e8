"""The HTTP API. Its description is at /openapi.json."""

import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi import Query as Parameter
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field

from flowwarden.console.desk import Desk, finding_row
from flowwarden.console.scoring import scores_as_json
from flowwarden.model.addresses import parse_network
from flowwarden.model.finding import Severity, iso_wall_time
from flowwarden.state.blocks import Status, active_blocks
from flowwarden.state.database import State
from flowwarden.state.finding_rows import with_evidence
from flowwarden.state.health import health
from flowwarden.state.verdicts import Action, Change, history
from flowwarden.views.listing import Query, Show, Sort, count_findings, list_findings

_ACTOR, _MOST_ROWS = "api", 10_000
# Handing a small request to a thread would take longer than scoring it.
_INLINE_BYTES = 2**13
_ANY_TEXT = {"schema": {"type": "string"}}
_RECORDS = {
    "application/json": {"schema": {"type": "array", "items": {"type": "object"}}},
    **dict.fromkeys(["application/jsonl", "text/csv", "application/vnd.apache.parquet"], _ANY_TEXT),
}


class Review(BaseModel):
    time: str
    actor: str
    action: Action | Change
    comment: str


class Finding(BaseModel):
    id: str
    kind: str
    severity: Severity
    source: str | None
    target: str | None
    port: int | None
    scope: str | None
    campaign: str | None
    first_seen: str | None
    last_seen: str | None
    flows: int
    summary: str
    evidence: dict[str, Any]
    verdict: str | None
    comment: str | None
    suppressed: bool
    # When later records cleared it.
    withdrawn: str | None
    history: list[Review]


class Findings(BaseModel):
    total: int
    findings: list[Finding]


class Verdict(BaseModel, extra="forbid"):
    verdict: Literal["confirmed", "dismissed"] | None
    comment: str = ""


class NewBlock(BaseModel, extra="forbid"):
    address: str
    length: str = Field("1h", alias="for")
    reason: str = ""


class Block(BaseModel):
    address: str
    status: Status
    enforcer: str | None
    reason: str
    detail: str
    created: str
    expires: str
    finding: str | None


class Score(BaseModel):
    predicted: str | None
    score: float | None
    problem: str | None = None


class Scores(BaseModel):
    scores: list[Score]
    bad_rows: int


def _as_json(state: State, row: Any) -> dict[str, Any]:
    triage = {name: row[name] for name in ("verdict", "comment", "suppressed")}
    triage["withdrawn"] = row["withdrawn_s"] and iso_wall_time(row["withdrawn_s"])
    return with_evidence(state, row).to_json() | triage | {"history": history(state, row["id"])}


def api_routes(desk: Desk) -> APIRouter:
    # The guard checks the token. This only describes it.
    router = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])

    @router.get("/findings", response_model=Findings)
    def list_of_findings(
        q: str = "",
        severity: Annotated[Severity, Parameter(description="This severe or worse.")] = Severity.LOW,
        kind: str = "",
        host: str = "",
        campaign: str = "",
        show: Show = "active",
        sort: Sort = "severity",
        limit: Annotated[int, Parameter(ge=1, le=_MOST_ROWS)] = 1000,
        offset: Annotated[int, Parameter(ge=0, le=2**40)] = 0,
    ) -> Any:
        query = Query(q, severity, kind, host, campaign, show, sort, "each")
        with desk.open() as state:
            found = [_as_json(state, row) for row in list_findings(state, query, limit, offset)]
            return {"total": count_findings(state, query), "findings": found}

    @router.get("/findings/{finding_id}", response_model=Finding)
    def one_finding(finding_id: str) -> Any:
        with desk.open() as state:
            return _as_json(state, finding_row(state, finding_id))

    @router.put("/findings/{finding_id}/verdict", response_model=Finding)
    def set_verdict(finding_id: str, body: Verdict) -> Any:
        """Earlier verdicts and comments stay in the finding's history."""
        desk.review(finding_id, Action(body.verdict or Action.REOPEN), body.comment, _ACTOR)
        return one_finding(finding_id)

    @router.get("/blocks", response_model=list[Block])
    def list_of_blocks() -> Any:
        with desk.open() as state:
            return [block.to_json() for block in active_blocks(state, time.time())]

    @router.post("/blocks", response_model=Block, status_code=201)
    def add_block(body: NewBlock) -> Any:
        """The policy's refusal is a 409."""
        return desk.block(body.address, body.length, body.reason, None, _ACTOR).to_json()

    @router.delete("/blocks/{address:path}", response_model=list[Block])
    def remove_blocks(address: str) -> Any:
        """Lifts the blocks that cover the address, and returns them."""
        network = parse_network(address)
        return [block.to_json() for block in desk.unblock(lambda block: block.covers(network), _ACTOR)]

    @router.get("/sensor")
    def sensor_health() -> dict[str, Any]:
        with desk.open() as state:
            return health(state, time.time())

    @router.post(
        "/score", response_model=Scores, openapi_extra={"requestBody": {"required": True, "content": _RECORDS}}
    )
    async def score(request: Request) -> Response:
        """Flow records in any format that the commands read. There is one score for each row, in order."""
        if desk.model is None:
            raise HTTPException(409, "there is no model to score with; start serve with --model")
        arguments = (body := await request.body()), desk.model, desk.config.input
        text = (
            scores_as_json(*arguments)
            if len(body) < _INLINE_BYTES
            else await run_in_threadpool(scores_as_json, *arguments)
        )
        return Response(text, media_type="application/json")

    return router
