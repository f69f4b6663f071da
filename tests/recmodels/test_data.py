from recmodels.data.dataset import load_dataset
from recmodels.registry import settings_for
from tests.made_up import prepare_own


def test_each_attributes_weights_are_scaled_to_at_most_one(tmp_path):
    files = {
        "interactions.csv": "user,item,rating,split\na,x,1,train\na,y,2,valid\na,z,3,test\n",
        "items.csv": "item,price,zero\nx,-500,0\ny,125,0\n",
    }
    folder = prepare_own(tmp_path, files, {"columns.numbers": "price,zero"}).path
    weights = load_dataset(folder, settings_for("gmcf", {})).features.tensors["item_attribute_weight"]
    assert weights.tolist() == [1, 0, -1, 1, 0, 0.25, 1]
