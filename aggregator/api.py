"""The operator's HTTP API, and the dashboard that uses it. Each route is one call to `Federation`."""

import csv
import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field

from aggregator.federation import MOST_DEVICES, Federation
from aggregator.guard import Guard, is_token
from aggregator.metrics import registry_for
from aggregator.records import Device, Round, Status
from aggregator.settings import MOST_ROUNDS
from fedmrl.errors import FedMRLError, InputError
from fedmrl.task import MAX_CLASSES
from fedmrl.wire.access import Login

_STATIC = Path(__file__).with_name("static")
_Text = Annotated[str, Field(max_length=1000)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Invite(_Body):
    names: list[_Text] = Field(min_length=1, max_length=MOST_DEVICES)
    replace: bool = False
    username: _Text | None = None
    password: _Text | None = None
    certificate: str | None = Field(None, max_length=2**15)


class Revoke(_Body):
    name: _Text


class Extend(_Body):
    rounds: int = Field(ge=1, le=MOST_ROUNDS)


class Rollback(_Body):
    round: int = Field(ge=0, le=MOST_ROUNDS)


class AddClasses(_Body):
    names: list[_Text] = Field(min_length=1, max_length=MAX_CLASSES)


class Problem(BaseModel):
    detail: str


def build_app(federation: Federation) -> FastAPI:
    app = FastAPI(title="fedmrl aggregator", version=version("fedmrl"), docs_url=None, redoc_url=None)
    token, cookie = federation.keys.token(), f"fedmrl-{federation.id}"
    app.add_middleware(Guard, token=token, cookie=cookie)
    problems: dict[int | str, dict[str, Any]] = {code: {"model": Problem} for code in (400, 401, 409, 413, 422)}
    # The guard does the checking. This dependency only tells OpenAPI about it.
    app.include_router(
        _operations(federation), dependencies=[Depends(HTTPBearer(auto_error=False))], responses=problems
    )
    app.mount("/static", StaticFiles(directory=_STATIC))

    @app.exception_handler(FedMRLError)
    def refused(_: Request, error: FedMRLError) -> Response:
        return JSONResponse({"detail": str(error)}, 409 if isinstance(error, InputError) else 503)

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        detail = "; ".join(f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()[:5])
        return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)

    @app.get("/healthz")
    async def health() -> dict[str, bool]:
        return {"ok": True}

    @app.get("/login", include_in_schema=False)
    async def login(given: Annotated[str, Query(alias="token")] = "") -> Response:
        if not is_token(given, token):
            return PlainTextResponse("Wrong token. Open the login link that `fedmrl serve` printed.", 401)
        response = RedirectResponse("./", 303)
        response.set_cookie(cookie, token, httponly=True, samesite="lax")
        return response

    @app.get("/", include_in_schema=False)
    async def dashboard() -> Response:
        return FileResponse(_STATIC / "index.html")

    return app


def _operations(federation: Federation) -> APIRouter:
    router, registry = APIRouter(), registry_for(federation)

    @router.get("/api/status")
    def status() -> Status:
        return federation.status()

    @router.get("/api/devices")
    def devices() -> list[Device]:
        return federation.devices()

    @router.get("/api/devices.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
    def devices_as_csv() -> Response:
        return Response(_csv(federation.devices()), media_type="text/csv")

    @router.get("/api/rounds")
    def rounds(last: Annotated[int, Query(ge=1, le=MOST_ROUNDS)] = 1000) -> list[Round]:
        return federation.history(last)

    @router.post("/api/invite")
    def invite(body: Invite) -> dict[str, str]:
        """Returns each device's invitation by its name. They are not stored, so this is the only copy."""
        login = Login(username=body.username, password=body.password, certificate=body.certificate)
        return federation.invite(body.names, replace=body.replace, login=login)

    @router.post("/api/revoke", status_code=204)
    def revoke(body: Revoke) -> None:
        federation.revoke(body.name)

    @router.post("/api/pause", status_code=204)
    def pause() -> None:
        federation.pause()

    @router.post("/api/resume", status_code=204)
    def resume() -> None:
        federation.resume()

    @router.post("/api/extend", status_code=204)
    def extend(body: Extend) -> None:
        federation.extend(body.rounds)

    @router.post("/api/rollback", status_code=204)
    def rollback(body: Rollback) -> None:
        """Also pauses the federation."""
        federation.roll_back(body.round)

    @router.post("/api/classes", status_code=204)
    def add_classes(body: AddClasses) -> None:
        federation.add_classes(body.names)

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _csv(devices: list[Device]) -> str:
    text = io.StringIO()
    table = csv.DictWriter(text, list(Device.model_fields))
    table.writeheader()
    for device in devices:
        row = device.model_dump(mode="json") | {"profile": json.dumps(device.profile)}
        if device.error and device.error.lstrip().startswith(("=", "+", "-", "@")):
            row["error"] = f"'{device.error}"  # A spreadsheet would run it as a formula.
        table.writerow(row)
    return text.getvalue()
