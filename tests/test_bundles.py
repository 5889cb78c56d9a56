"""MONAI's own checks and exports, on the shipped bundles."""

import json

import onnxruntime
import pytest
import torch
from monai.bundle import ckpt_export, create_workflow, onnx_export, verify_metadata, verify_net_in_out

from monai_ebp.networks.checkpoints import load_network
from monai_ebp.paths import BUNDLES

pytestmark = pytest.mark.parametrize("bundle", ["ebp_organs", "xray_unprojection"])

# MONAI downloads its schema, and the tests work offline: these are the keys that the schema requires.
TENSORS = {"additionalProperties": {"required": "type format num_channels spatial_shape dtype value_range".split()}}  # noqa: SIM905
FORMAT = {"required": ["inputs", "outputs"], "additionalProperties": TENSORS}
SCHEMA = {
    "required": [
        *("schema", "version", "monai_version", "pytorch_version", "numpy_version", "required_packages_version"),
        *("task", "description", "authors", "copyright", "network_data_format"),
    ],
    "properties": {"network_data_format": FORMAT},
}


def files(bundle, config="inference.json"):
    configs = BUNDLES / bundle / "configs"
    return {
        "bundle_root": str(BUNDLES / bundle),
        "config_file": str(configs / config),
        "meta_file": str(configs / "metadata.json"),
    }


def example(bundle):
    with open(files(bundle)["meta_file"]) as file:
        image = json.load(file)["network_data_format"]["inputs"]["image"]
    inputs = torch.rand(1, image["num_channels"], *image["spatial_shape"], generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return inputs, load_network(BUNDLES / bundle / "models" / "model.pt", bundle)(inputs)


def test_the_layout_is_complete(bundle):
    configs = [f"configs/{name}.json" for name in ("metadata", "train", "inference", "evaluate", "multi_gpu_train")]
    for name in [*configs, "docs/README.md", "LICENSE"]:
        assert (BUNDLES / bundle / name).is_file(), name
    assert (BUNDLES / bundle / "models" / "model.pt").stat().st_size <= (15e6 if bundle == "ebp_organs" else 10e6)


def test_the_metadata_is_valid_and_describes_the_network(tmp_path, bundle):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    verify_metadata(files(bundle)["meta_file"], filepath=tmp_path / "schema.json")
    verify_net_in_out("network_def", device="cpu", **files(bundle))
    with open(files(bundle)["meta_file"]) as file:
        pred = json.load(file)["network_data_format"]["outputs"]["pred"]
    assert list(example(bundle)[1].shape[2:]) == pred["spatial_shape"]


@pytest.mark.parametrize(("workflow_type", "config"), [("infer", "inference.json"), ("train", "train.json")])
def test_the_workflows_have_every_required_property(tmp_path, bundle, workflow_type, config, sample_ct, sample_mask):
    task = {"labels": {"1": "spleen"}, "training": [{"image": str(sample_ct), "label": str(sample_mask)}]}
    (tmp_path / "dataset.json").write_text(json.dumps(task))
    folders = {"dataset_dir": str(tmp_path), "output_dir": str(tmp_path / "out")} if workflow_type == "train" else {}
    assert create_workflow(workflow_type=workflow_type, **files(bundle, config), **folders).check_properties() == []


@pytest.mark.filterwarnings("ignore")
def test_torchscript_gives_the_same_output(tmp_path, bundle):
    ckpt_export(filepath=str(tmp_path / "model.ts"), key_in_ckpt="model", use_trace=True, **files(bundle))
    inputs, expected = example(bundle)
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(inputs), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
def test_onnx_gives_the_same_output(tmp_path, bundle):
    weights, exported = str(BUNDLES / bundle / "models" / "model.pt"), str(tmp_path / "model.onnx")
    options = {"key_in_ckpt": "model", "use_trace": True, "converter_kwargs": {"dynamo": False}}  # the quicker exporter
    onnx_export("network_def", exported, weights, **options, **files(bundle))
    inputs, expected = example(bundle)
    session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    (output,) = session.run(None, {session.get_inputs()[0].name: inputs.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), expected, atol=1e-3, rtol=1e-3)
