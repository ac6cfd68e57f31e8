import re

import httpx
import pytest

import flowwarden
from flowwarden.console import guard
from tests.support import tables

pytestmark = pytest.mark.xdist_group("api")
PAGES = [
    "/",
    "/findings",
    "/findings/1",
    "/hosts/10.0.0.5",
    "/response",
    "/verdicts.jsonl",
    "/static/console.css",
    "/openapi.json",
]
FORMS = ["/block", "/unblock", "/unsuppress", "/findings/1/verdict", "/findings/1/suppress"]


@pytest.fixture
def stranger(client):
    with httpx.Client(base_url=client.base_url, trust_env=False) as stranger:
        yield stranger


def test_without_the_token_only_health_answers(client, stranger):
    described = [
        (method, path) for path, methods in client.get("/openapi.json").json()["paths"].items() for method in methods
    ]
    routes = [*described, *(("get", path) for path in PAGES), *(("post", path) for path in FORMS)]
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        answering = [
            path for method, path in routes if stranger.request(method, path, headers=headers).status_code != 401
        ]
        assert answering == ["/health"]


def test_another_site_cannot_block_or_unblock(client, stranger):
    assert stranger.get(client.link).headers["location"] == "/"
    page = stranger.get("/response")
    assert "default-src 'none'" in page.headers["content-security-policy"] and client.token not in page.text
    form = {"address": "192.0.2.77", "for": "1h", "csrf": re.search('name="csrf" value="(.*?)"', page.text)[1]}
    for path in ("/block", "/unblock"):
        assert stranger.post(path, data=form | {"csrf": ""}).status_code == 403
        for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
            assert stranger.post(path, data=form, headers=headers).status_code == 403
    assert stranger.post("/v1/blocks", json={"address": "192.0.2.77"}).status_code == 401
    assert stranger.get("/", headers={"Host": "rebound.example"}).status_code == 400
    assert client.get("/v1/blocks").json() == []
    assert stranger.post("/unblock", data=form | {"back": "//elsewhere.example"}).headers["location"] == "/"


def test_findings_are_searched_sorted_and_paged(client, folder):
    def ids(**query):
        return [finding["id"] for finding in client.get("/v1/findings", params=query).json()["findings"]]

    found = flowwarden.detect(folder / "vpc.log")
    assert ids() == [finding.id for finding in found] == ids(limit=2) + ids(offset=2)
    assert ids(q="ssh", host="203.0.113.20") == [finding.id for finding in found if finding.source == "203.0.113.20"]
    assert ids(sort="flows")[0] == ids(kind="flood", severity="medium")[0]
    assert ids(q="' OR 1=1 --") == ids(q="%") == []


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/findings/none", 404),
        ("/v1/findings/none", 404),
        ("/hosts/<b>", 422),
        ("/findings?sort=id;", 422),
        (f"/findings?page={10**30}", 200),
    ],
)
def test_a_bad_request_gets_a_clear_answer(client, path, status):
    assert (reply := client.get(path)).status_code == status and "<b>" not in reply.text


def test_blocks_go_through_the_policy(client):
    assert client.post("/v1/blocks", json={"address": "203.0.113.0/24", "for": "5m"}).json()["status"] == "dry-run"
    for address in ("127.0.0.1", "10.0.0.5", "203.0.0.0/8"):
        assert client.post("/v1/blocks", json={"address": address}).status_code == 409
    assert [block["status"] for block in client.delete("/v1/blocks/203.0.113.0/24").json()] == ["removed"]


def test_scores_are_those_of_the_python_api_row_for_row(client, folder):
    expected = flowwarden.score(table := flowwarden.read_flows(tables.source(tables.kdd(50, seed=3))), folder / "model")
    for body in (tables.kdd(50, seed=3), table.write_json(), table.write_ndjson(), table.write_csv()):
        assert (
            client.post("/v1/score", content=body).json()["scores"] == expected.select("predicted", "score").to_dicts()
        )
    records = table.head(3).to_dicts()
    assert (
        client.post("/v1/score", json=records[0]).json()["scores"]
        == expected.select("predicted", "score").head(1).to_dicts()
    )
    records[1]["kdd_src_bytes" if "kdd_src_bytes" in records[1] else "duration"] = "many"
    scores = client.post("/v1/score", json={"records": records}).json()["scores"]
    assert [score["predicted"] is None for score in scores] == [False, True, False] and "many" in scores[1]["problem"]
    for body in (b"", b"{", b'{"a": 1}', b"[" * 9999):
        assert client.post("/v1/score", content=body).status_code == 422


def test_limits_on_size_and_rate_refuse_strangers_but_not_the_owner(client, stranger):
    large = b" " * (guard.MAX_BODY_BYTES + 1)
    for body in (large, iter([large])):
        assert client.post("/v1/blocks", content=body).status_code == 413
    assert any(stranger.get("/").status_code == 429 for _ in range(400))
    assert client.get("/").status_code == 200
