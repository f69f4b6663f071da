"""A web service for the latest model of a name. It follows promotions and rollbacks without a restart.

From this folder:  SHOP_MODEL=shop:ials SHOP_WHERE=in_stock uvicorn --factory fastapi_app:create_app
Then:              curl 'http://127.0.0.1:8000/recommendations?user_id=17&top=5'
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import FastAPI, Query

import recmill

SECONDS_BETWEEN_CHECKS = 10.0
log = logging.getLogger(__name__)


def create_app() -> FastAPI:
    """Serve the model that $SHOP_MODEL names, from the store in $RECMILL_DATA_DIR."""
    # The condition is SQL, so it comes from whoever runs the service and never from a request.
    name, where = os.environ["SHOP_MODEL"], os.environ.get("SHOP_WHERE") or None

    def load() -> recmill.Model:
        loaded = recmill.load_model(name)
        # A model that cannot answer, perhaps because a column of the condition is gone, is not put into service.
        loaded.recommend("", where=where, bestsellers=True)
        return loaded

    async def follow_name() -> None:
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_CHECKS)
            try:
                if await asyncio.to_thread(recmill.Store().path, name) != app.state.model.path:
                    app.state.model = await asyncio.to_thread(load)
            except Exception:
                log.exception("%s could not be loaded, so %s is still served.", name, app.state.model.path.name)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.model = load()
        follower = asyncio.create_task(follow_name())
        yield
        follower.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.get("/recommendations")
    def recommendations(user_id: str, top: Annotated[int, Query(ge=1, le=100)] = 10) -> dict[str, Any]:
        """Return a user's best items, or the recent bestsellers for an unknown user."""
        # It is read once, so that the list and the key belong together even while the model is replaced.
        model: recmill.Model = app.state.model
        items = model.recommend(user_id, top=top, where=where, bestsellers=True)
        return {"model_key": model.path.name, "newest_event": model.newest_event, "recommendations": items.to_dicts()}

    return app
