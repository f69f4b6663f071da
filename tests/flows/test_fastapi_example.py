"""examples/fastapi_app.py, on a synthetic shop."""

import pytest
from fastapi.testclient import TestClient

import recmill
from examples import fastapi_app
from tests.flows.nights import N_ITEMS, Shop
from tests.made_up import csv_text
from tests.servers import eventually

NAME = "shop:item-knn"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    for variable, value in {
        "RECMILL_DATA_DIR": tmp_path / "data",
        "SHOP_MODEL": NAME,
        "SHOP_WHERE": "stock > 0",
    }.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setattr(fastapi_app, "SECONDS_BETWEEN_CHECKS", 0.05)
    shop = Shop(tmp_path)
    shop.write(*range(6))
    return shop


def train(shop, column="stock"):
    """Train on a catalogue in which every fifth item is sold out."""
    items = csv_text(f"item_id,title,{column}", [(item, f"thing {item}", item % 5) for item in range(N_ITEMS)])
    shop.recipe.with_name("items.csv").write_text(items)
    return recmill.train(shop.recipe, model="item-knn").path


def test_it_serves_the_latest_model_through_a_promotion_a_bad_model_and_a_rollback(shop, caplog):
    first = train(shop)
    with TestClient(fastapi_app.create_app()) as client:

        def ask(user_id="17", **query):
            return client.get("/recommendations", params={"user_id": user_id, **query})

        def serves(folder):
            eventually(lambda: ask().json()["model_key"] == folder.name)
            expected = recmill.load_model(folder).recommend("17", where="stock > 0", bestsellers=True)
            return ask().json()["recommendations"] == expected.to_dicts()

        assert serves(first)
        assert ask().json()["newest_event"] == "2024-03-06T12:00:00Z"
        stranger = ask("someone' or 1=1", top=30).json()["recommendations"]
        assert [(row["source"], int(row["item_id"]) % 5 > 0) for row in stranger] == [("bestsellers", True)] * 30
        assert [ask(top=top).status_code for top in (0, 101, "many")] == [422] * 3

        shop.write(6)
        second = train(shop)
        assert serves(second)

        train(shop, column="quantity")
        eventually(lambda: f"{second.name} is still served" in caplog.text)
        assert serves(second)

        recmill.Store().rollback(NAME, to=first.name)
        assert serves(first)
