import nibabel as nib
import numpy as np

from monai_ebp.transforms.loading import LoadCTd


def test_the_label_is_read_only_when_the_item_has_one(sample_ct, sample_mask):
    item = LoadCTd()({"image": sample_ct, "case": "a"})
    assert set(item) == {"image", "case"}
    np.testing.assert_array_equal(item["image"][0], nib.load(sample_ct).dataobj)

    item = LoadCTd()({**item, "label": sample_mask})
    np.testing.assert_array_equal(item["label"][0], nib.load(sample_mask).dataobj)
    np.testing.assert_array_equal(item["label"].affine, item["image"].affine)
