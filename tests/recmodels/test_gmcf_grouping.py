import torch

from recmodels.models.gmcf.grouping import MIN_BATCHES, group_batches
from recmodels.registry import settings_for

ROWS, BATCH_SIZE = 40_030, 100


def shuffled_rows():
    torch.manual_seed(0)
    user, item = torch.randint(400, (2, ROWS))
    return torch.randperm(ROWS).split(BATCH_SIZE), user, item


def test_grouped_batches_keep_every_row_and_size_but_have_fewer_users_and_items():
    batches, user, item = shuffled_rows()
    grouped = group_batches(batches, user, item)
    assert [len(batch) for batch in grouped] == [len(batch) for batch in batches]
    assert torch.cat(grouped).sort().values.equal(torch.arange(ROWS))
    for index in (user, item):
        before, after = (sum(len(index[batch].unique()) for batch in each) for each in (batches, grouped))
        assert after < before / 2


def test_an_item_with_many_rows_is_spread_over_most_batches():
    batches, user, item = shuffled_rows()
    item[: ROWS // 5] = 0
    grouped = group_batches(batches, user, item)
    assert sum(0 in item[batch] for batch in grouped) > 0.9 * len(grouped)


def test_a_short_epoch_stays_shuffled():
    batches, user, item = shuffled_rows()
    few = batches[: MIN_BATCHES - 1]
    assert group_batches(few, user, item) is few


def test_the_papers_preset_shuffles():
    assert [settings_for("gmcf", {"preset": name}).batches for name in ("none", "gmcf-paper")] == [
        "grouped",
        "shuffled",
    ]
