"""Taobao's click log is read with its non-clicks and repeated impressions."""

import pytest

import recmill
from tests import made_up
from tests.made_up import attributes, csv_text, file_hashes, manifest, table, with_ids

TIME = 1_494_000_000
LOG = [(1, TIME + n, 7, "slot", 1 - click, click) for n, click in enumerate([0, 1, 0])]
LOG += [(2, TIME, 8, "slot", 0, 1), (3, TIME, 9, "slot", 0, 1)]
FILES = {
    "raw_sample.csv": csv_text("user,time_stamp,adgroup_id,pid,nonclk,clk", LOG),
    "ad_feature.csv": "adgroup_id,cate_id,campaign_id,customer,brand,price\n7,1,2,3,NULL,8.0\n8,1,2,3,4.0,0.5\n",
    "user_profile.csv": (
        "userid,cms_segid,cms_group_id,final_gender_code,age_level,pvalue_level,shopping_level,occupation,"
        "new_user_class_level \n1,0,3,2,3,,3,0,\n2,0,3,1,4,2,3,0,2\n"
    ),
}


def prepare(tmp_path, files, min_positives=0):
    source = made_up.write_folder(tmp_path / "source", files)
    settings = {"filter.min_positives": min_positives}
    return recmill.prepare("taobao-gmcf", source=source, settings=settings, data_dir=tmp_path / "data")


@pytest.fixture(scope="module")
def taobao(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("taobao"), FILES)


def test_an_ad_shown_three_times_is_three_rows_and_passes_the_audit(taobao):
    rows = with_ids(taobao)
    assert rows.filter(user_id="1").select("label", "timestamp").rows() == [(0, TIME), (1, TIME + 1), (0, TIME + 2)]
    assert rows.filter(user_id="1")["split"].n_unique() > 1
    assert (rows.height, rows["sampled"].any(), table(taobao, "seen").height) == (5, False, 3)
    assert (manifest(taobao)["audit"]["passed"], manifest(taobao)["read"]["repeats_kept"]) == (True, 2)


def test_a_user_or_ad_without_a_profile_keeps_its_clicks_and_is_counted(taobao):
    assert (attributes(taobao, "user", 2), attributes(taobao, "item", 2)) == ([("id", "3")], [("id", "9")])
    counts = manifest(taobao)["attributes"]
    assert (counts["users_with_id_only"], counts["items_with_id_only"]) == (1, 1)


def test_attributes(taobao):
    codes = {"age": "4", "city": "2", "gender": "1", "group": "3", "occupation": "0", "segment": "0", "shopping": "3"}
    assert dict(attributes(taobao, "user", 1)) == codes | {"id": "2", "spending": "2"}
    ad = {"campaign": "2", "category": "1", "customer": "3"}
    assert dict(attributes(taobao, "item", 0)) == ad | {"id": "7", "price": "8-16"}
    assert dict(attributes(taobao, "item", 1)) == ad | {"id": "8", "price": "under 1", "brand": "4"}


def test_the_filter_counts_clicks_and_keeps_the_non_clicks(tmp_path):
    files = FILES | {"raw_sample.csv": FILES["raw_sample.csv"] + f"2,{TIME},7,slot,0,1\n2,{TIME},9,slot,1,0\n"}
    assert with_ids(prepare(tmp_path, files, min_positives=2))["user_id"].to_list() == ["2"] * 3


def test_the_files_are_read_as_they_are_downloaded(tmp_path, taobao):
    packed = {f"{name}.tar.gz": made_up.tar_gz({f"._{name}": "\0", name: text}) for name, text in FILES.items()}
    assert file_hashes(prepare(tmp_path, packed)) == file_hashes(taobao)
