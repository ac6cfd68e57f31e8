"""The routes of the pages, and of their forms."""

import json
import re
import time
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from flowwarden.console.desk import Desk
from flowwarden.console.guard import is_same
from flowwarden.model.addresses import parse_address, parse_network
from flowwarden.model.finding import Severity
from flowwarden.state.blocks import active_blocks
from flowwarden.state.finding_rows import as_finding
from flowwarden.state.suppressions import remove_suppression, suppressions
from flowwarden.state.verdicts import Action
from flowwarden.views import pages
from flowwarden.views.listing import Query, count_findings, list_findings
from flowwarden.views.rendering import render, static_text

_PAGE_ROWS, _LAST_PAGE, _AUDIT_ROWS, _BLOCK_ROWS = 50, 10**6, 100, 1000
_ACTOR = "console"
# By the value of the button. Enter in the comment's box sends none.
_ACTIONS = {"confirmed": Action.CONFIRM, "dismissed": Action.DISMISS, "": Action.REOPEN, None: Action.COMMENT}


def page_response(view: str, title: str, page: dict[str, Any], csrf: str, status: int = 200) -> HTMLResponse:
    def link(kind: str, name: str) -> str:
        return f"/{kind}s/{quote(name, safe=':')}"

    return HTMLResponse(render("console.html", view=view, title=title, page=page, csrf=csrf, link=link), status)


def reading_routes(desk: Desk, csrf: str) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def overview() -> Response:
        with desk.open() as state:
            return page_response("overview", "Overview", pages.overview(state, time.time()), csrf)

    @router.get("/findings")
    def findings(query: Annotated[Query, Depends()]) -> Response:
        query = replace(query, page=min(max(query.page, 1), _LAST_PAGE))
        with desk.open() as state:
            rows = list_findings(state, query, _PAGE_ROWS + 1, (query.page - 1) * _PAGE_ROWS)
            page = {"query": query, "rows": rows[:_PAGE_ROWS], "has_more": len(rows) > _PAGE_ROWS}
            return page_response("findings", "Findings", page | {"total": count_findings(state, query)}, csrf)

    @router.get("/findings/{finding_id}")
    def finding(finding_id: str) -> Response:
        with desk.open() as state:
            if (page := pages.finding(state, finding_id, time.time())) is None:
                raise HTTPException(404, "there is no such finding")
        return page_response("finding", page["finding"].title, page, csrf)

    @router.get("/hosts/{address}")
    def host(address: str) -> Response:
        with desk.open() as state:
            page = pages.host(state, parse_address(address), time.time())
        return page_response("host", page["address"], page, csrf)

    @router.get("/response")
    def response() -> Response:
        with desk.open() as state:
            blocks = active_blocks(state, time.time())
            page = {
                "blocks": blocks[:_BLOCK_ROWS],
                "total": len(blocks),
                "enforcer": desk.enforcer or state.note("enforcer"),
                "suppressions": suppressions(state),
                "configured": state.pairs("SELECT id, 1 FROM suppressions WHERE configured"),
                "audit": state.audit_log(_AUDIT_ROWS),
            }
        return page_response("response", "Response", page, csrf)

    @router.get("/verdicts.jsonl")
    def verdicts() -> Response:
        """Unreviewed findings go too, unless withdrawn, since a flow that no line names counts as benign.

        The first line that fits a flow names it, so those that name both parties come before those that span many.
        """
        with desk.open() as state:
            rows = state.rows(
                "SELECT *, json_extract(document, '$.family') AS family, "
                "json_extract(document, '$.source_addresses') AS sources FROM findings JOIN evidence USING (id) "
                "WHERE superseded_by IS NULL AND (withdrawn_s IS NULL OR verdict IS NOT NULL) "
                "ORDER BY source IS NULL, target IS NULL, port IS NULL, verdict IS NULL AND NOT suppressed, level DESC"
            )
        lines = [
            as_finding(row, {"family": row["family"], "source_addresses": json.loads(row["sources"] or "[]")}).to_json()
            | {"verdict": row["verdict"] or ("dismissed" if row["suppressed"] else None)}
            for row in rows
        ]
        return Response("".join(json.dumps(line) + "\n" for line in lines), media_type="application/jsonl")

    @router.get("/static/{name}")
    def static(name: Literal["console.css", "live.js"]) -> Response:
        return Response(static_text(name), media_type="text/css" if name.endswith(".css") else "text/javascript")

    return router


class Form(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return ""

    @property
    def seen_severity(self) -> Severity | None:
        return next((severity for severity in Severity if severity == self["severity"]), None)

    def done(self) -> Response:
        return RedirectResponse(self["back"], 303)


def changing_routes(desk: Desk, csrf: str) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def posted(request: Request) -> Form:
        form = Form(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
        if not is_same(form["csrf"], csrf):
            raise HTTPException(403, "this form is not from this console; load the page again")
        request.state.back = form["back"] = (
            form["back"] if re.fullmatch(r"/\w[\w/.:]*", form["back"], re.ASCII) else "/"
        )
        return form

    @router.post("/findings/{finding_id}/verdict")
    def judge(finding_id: str, form: Annotated[Form, Depends(posted)]) -> Response:
        if (action := _ACTIONS.get(form.get("verdict"))) is None:
            raise HTTPException(422, "a verdict is confirmed or dismissed")
        desk.review(finding_id, action, form["comment"], _ACTOR, form.seen_severity)
        return form.done()

    @router.post("/findings/{finding_id}/suppress")
    def suppress(finding_id: str, form: Annotated[Form, Depends(posted)]) -> Response:
        desk.suppress(finding_id, form["reason"], form["for"], _ACTOR, form.seen_severity)
        return form.done()

    @router.post("/unsuppress")
    def unsuppress(form: Annotated[Form, Depends(posted)]) -> Response:
        with desk.open() as state:
            if not (
                re.fullmatch("[0-9]{1,9}", form["rule"])
                and remove_suppression(state, int(form["rule"]), _ACTOR, time.time())
            ):
                raise HTTPException(404, "there is no such suppression")
        return form.done()

    @router.post("/block")
    def block(form: Annotated[Form, Depends(posted)]) -> Response:
        desk.block(form["address"], form["for"], form["reason"], form["finding"] or None, _ACTOR)
        return form.done()

    @router.post("/unblock")
    def unblock(form: Annotated[Form, Depends(posted)]) -> Response:
        """The one block that the button names, and none that overlap it."""
        network = str(parse_network(form["address"]))
        desk.unblock(lambda block: block.network == network, _ACTOR)
        return form.done()

    return router
