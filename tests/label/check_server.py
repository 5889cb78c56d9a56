"""Drives real servers with MONAI Label's own client. It needs that environment: `make label-check`.

The tests share one server and run in order, since training changes its weights.
"""

import os
import runpy
import shutil
import sys
import time
from pathlib import Path
from statistics import fmean

import nibabel as nib
import numpy as np
import pytest
import requests
import SimpleITK
from monailabel.client.client import MONAILabelClientException
from nibabel.processing import resample_from_to
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_ebp.api import segment
from monai_ebp.data.volumes import read_ct
from monai_ebp.data.writing import write_files
from monai_ebp.networks.checkpoints import load_network
from monai_ebp.paths import BUNDLES
from monai_ebp.transforms.drr import RenderDRR

serving = runpy.run_path(str(Path(__file__).with_name("serving.py")))["serving"]

ORGANS = load_network(BUNDLES / "ebp_organs" / "models" / "model.pt", "ebp_organs").organs
SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}
LOG_ADDRESSES = """
import sys
def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        with open({log!r}, "a") as file:
            print(arguments[-1] if event == "socket.connect" else arguments[0], file=file)
sys.addaudithook(note)
"""


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def deepest(mask):
    return [int(index) for index in np.unravel_index(ndimage.distance_transform_edt(mask).argmax(), mask.shape)]


def ball(shape, centre, radius):
    return sum((axis - at) ** 2 for axis, at in zip(np.indices(shape, sparse=True), centre, strict=True)) <= radius**2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("label")


@pytest.fixture(scope="module")
def truths(folder, sample_ct, sample_mask):
    """Fills the studies folder from the sample, and gives each scan's true label map."""
    studies = folder / "studies"
    studies.mkdir()
    to_lps = nib.orientations.ornt_transform(
        nib.io_orientation(nib.load(sample_ct).affine), nib.orientations.axcodes2ornt("LPS")
    )
    ct, mask = (nib.load(path).as_reoriented(to_lps) for path in (sample_ct, sample_mask))
    hu, labels = ct.get_fdata(), np.asarray(mask.dataobj)
    ct = nib.Nifti1Image(hu, ct.affine)

    oblique = np.eye(4)
    oblique[:3, :3] = Rotation.from_euler("xyz", [12, -9, 25], degrees=True).as_matrix() * [-2.2, -2.2, 2.5]
    oblique[:3, 3] = nib.affines.apply_affine(ct.affine, np.array(ct.shape) / 2) - oblique[:3, :3] @ [90, 90, 85]
    grid = (180, 180, 170), oblique

    lung = ndimage.binary_opening(hu < -600, iterations=2) & ball(hu.shape, np.array(hu.shape) // 2, 50)
    nodule = ball(hu.shape, deepest(lung), 9)
    noise = np.random.default_rng(0).normal(0, 150, hu.shape)
    scans = {
        "lps": (hu, ct.affine, labels),
        "oblique": (
            resample_from_to(ct, grid, order=1, cval=-1024).get_fdata(),
            oblique,
            np.asarray(resample_from_to(mask, grid, order=0).dataobj),
        ),
        "poor": (ndimage.gaussian_filter(hu + 4 * noise, 1.5), ct.affine, labels),
        "with nodule": (np.where(nodule, 180 + noise / 10, hu), ct.affine, np.where(nodule, 5, labels)),
    }
    for name, (values, affine, _) in scans.items():
        nib.save(nib.Nifti1Image(values.astype(np.int16), affine), studies / f"{name}.nii.gz")
    shutil.copy(sample_ct, studies / "las.nii.gz")
    (studies / "._lps.nii.gz").write_bytes(b"litter")
    write_files({studies / "film.NII.GZ": RenderDRR(size=256, pixel_mm=1.5)(read_ct(sample_ct))})
    write_files(
        {studies / "side.nii.gz": RenderDRR(size=256, pixel_mm=1.5, view="lateral")(read_ct(sample_ct))[..., None]}
    )
    return {name: scan[2] for name, scan in scans.items()}


@pytest.fixture(scope="module")
def server(folder, truths):
    (folder / "hook").mkdir()
    (folder / "addresses.log").touch()
    (folder / "hook" / "sitecustomize.py").write_text(LOG_ADDRESSES.format(log=str(folder / "addresses.log")))
    env = {**os.environ, "PYTHONPATH": str(folder / "hook")}
    with serving(["monai_ebp.label", folder / "studies"], folder, env) as client_and_process:
        yield client_and_process


@pytest.fixture(scope="module")
def client(server):
    return server[0]


@pytest.fixture(scope="module")
def infer(folder):
    def ask(client, model, scan, **params):
        """The mask as Slicer reads it, which must lie on the scan, and the report."""
        path, report = client.infer(model, scan, {**SLICER, **params})
        mask, image = SimpleITK.ReadImage(path), SimpleITK.ReadImage(folder / "studies" / f"{scan}.nii.gz")
        for geometry in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
            assert getattr(mask, geometry)() == pytest.approx(getattr(image, geometry)(), abs=1e-3)
        return SimpleITK.GetArrayFromImage(mask).T, report

    return ask


def test_the_models_are_announced(client):
    info = client.info()
    assert info["labels"] == [*ORGANS, "lung"]
    assert {name: (model["type"], model["dimension"]) for name, model in info["models"].items()} == {
        "ebp_organs": ("segmentation", 3),
        "ebp_interactive": ("deepgrow", 3),
        "xray_unprojection": ("segmentation", 3),
    }
    assert set(client.datastore()["objects"]) == {"las", "lps", "oblique", "poor", "with nodule", "film", "side"}


@pytest.mark.parametrize("scan", ["lps", "oblique"])
def test_automatic(client, infer, truths, folder, scan):
    mask, report = infer(client, "ebp_organs", scan)
    assert report["label_names"] == ORGANS
    assert dice(mask > 0, segment(folder / "studies" / f"{scan}.nii.gz")[0].numpy() > 0) > 0.999
    assert dice(mask == 1, truths[scan] == 1) > 0.88
    assert dice(mask == 4, truths[scan] == 4) > 0.88


@pytest.mark.parametrize("scan", ["lps", "oblique"])
@pytest.mark.parametrize("organ", ["spleen", "liver"])
def test_click_and_box(client, infer, truths, scan, organ):
    truth = truths[scan] == ORGANS[organ]
    mask, _ = infer(client, "ebp_interactive", scan, label=organ, foreground=[deepest(truth)], background=[])
    assert dice(mask == 1, truth) > 0.88
    i, j, k = ndimage.find_objects(truth.astype(int))[0]
    roi = [i.stop + 3, i.start - 3, j.stop + 3, j.start - 3, k.start - 3, k.stop + 3]  # unsorted, as Slicer sends it
    mask, _ = infer(client, "ebp_interactive", scan, label=organ, foreground=[], background=[], roi=roi)
    assert dice(mask == 1, truth) > 0.88


def download(client, scan, path):
    with requests.Session() as session:
        session.trust_env = False
        path.write_bytes(session.get(f"{client.get_server_url()}/datastore/image", params={"image": scan}).content)
    return path


@pytest.mark.parametrize("source", ["stored", "served"])
def test_slicer_s_prompts_on_a_left_handed_scan_land_on_the_organ(client, folder, sample_mask, source):
    """Slicer reverses the slices of a left-handed volume on loading, and counts in the volume that it then has."""
    path = folder / "studies" / "las.nii.gz" if source == "stored" else download(client, "las", folder / "las.nii.gz")
    volume = SimpleITK.ReadImage(path)
    assert (np.linalg.det(np.reshape(volume.GetDirection(), (3, 3))) < 0) == (source == "stored")
    volume = volume[:, :, ::-1] if source == "stored" else volume

    def on_volume(path):
        resampled = SimpleITK.Resample(SimpleITK.ReadImage(path), volume, interpolator=SimpleITK.sitkNearestNeighbor)
        return SimpleITK.GetArrayFromImage(resampled).T == 1

    truth = on_volume(sample_mask)
    roi = [end for side in ndimage.find_objects(truth.astype(int))[0] for end in (side.stop + 3, side.start - 3)]
    for prompt in ({"foreground": [deepest(truth)]}, {"roi": roi}):
        assert (
            dice(on_volume(client.infer("ebp_interactive", "las", {**SLICER, "label": "spleen", **prompt})[0]), truth)
            > 0.9
        )


def test_a_reply_lies_where_slicer_puts_a_scan_whose_qform_and_sform_differ(client, infer, folder):
    scan = nib.load(folder / "studies" / "lps.nii.gz")
    scan.set_qform(scan.affine + nib.affines.from_matvec(np.zeros((3, 3)), [30, 0, 0]) * [[1], [1], [1], [0]], code=1)
    scan.set_sform(scan.get_sform(), code=2)
    nib.save(scan, folder / "conflict.nii.gz")
    client.upload_image(str(folder / "conflict.nii.gz"), "conflict")
    assert infer(client, "ebp_organs", "conflict", organs="spleen")[0].any()


def test_any_segment_name_is_outlined_at_once(client, infer, truths):
    nodule = truths["with nodule"] == 5
    mask, report = infer(client, "ebp_interactive", "with nodule", label="$my nodule", foreground=[deepest(nodule)])
    assert report["label_names"] == {"$my nodule": 1}
    assert dice(mask == 1, nodule) > 0.8


def test_a_background_click_removes_a_leak(client, infer, truths, folder):
    """A lobe with the spleen's own density is grafted onto the spleen, so that the mask runs into it."""
    scan, spleen = nib.load(folder / "studies" / "lps.nii.gz"), truths["lps"] == 1
    hu, inside = scan.get_fdata(), deepest(spleen)
    rim = np.argwhere(abs(ndimage.distance_transform_edt(~spleen) - 3) < 0.3)
    centre = rim[np.linalg.norm(rim - inside, axis=1).argmin()].tolist()
    lobe = ball(hu.shape, centre, 6) & ~spleen
    hu[lobe] = np.random.default_rng(0).choice(hu[ndimage.binary_erosion(spleen)], lobe.sum())
    nib.save(nib.Nifti1Image(hu.astype(np.int16), scan.affine), folder / "leak.nii.gz")
    client.upload_image(str(folder / "leak.nii.gz"), "leak")
    leaky, _ = infer(client, "ebp_interactive", "leak", label="spleen", foreground=[inside])
    assert leaky[lobe].sum() > 50
    click = deepest((leaky > 0) & lobe)
    cut, _ = infer(client, "ebp_interactive", "leak", label="spleen", foreground=[inside], background=[click])
    assert cut[tuple(click)] == 0
    assert cut[lobe].sum() < 0.5 * leaky[lobe].sum()
    assert dice(cut == 1, spleen) > 0.85


def test_xray(client):
    path, report = client.infer("xray_unprojection", "film", {**SLICER, "pixel_mm": 0})
    mask, lung = SimpleITK.ReadImage(path), next(iter(report["structures"].values()))
    assert min(mask.GetSize()) >= 64
    volume_ml = SimpleITK.GetArrayFromImage(mask).sum() * np.prod(mask.GetSpacing()) / 1000
    assert volume_ml == pytest.approx(lung["volume_ml"], rel=0.01)
    assert 2000 < volume_ml < 8000
    assert client.infer("xray_unprojection", "film", {**SLICER, "lateral": "side"})[1]["views"] == [
        "frontal",
        "lateral",
    ]


@pytest.mark.parametrize(
    ("model", "scan", "params", "message"),
    [
        ("ebp_interactive", "lps", {"label": "spleen", "foreground": [[999, 0, 0]]}, "outside the scan"),
        ("ebp_interactive", "lps", {"label": "$tail"}, "needs a box"),
        ("ebp_organs", "lps", {"organs": "$tail"}, "unknown organ"),
        ("ebp_organs", "film", {}, "film.NII.GZ"),
        ("xray_unprojection", "lps", {}, "lps.nii.gz"),
        ("ebp_organs", "nobody", {}, "no image of that name"),
    ],
)
def test_bad_requests_are_told_the_cause(client, model, scan, params, message):
    with pytest.raises(MONAILabelClientException) as caught:
        client.infer(model, scan, params)
    assert "Status: 400" in caught.value.msg
    assert message in caught.value.msg


def test_scans_are_offered_from_the_least_agreement_up(client):
    def agreement(scan):
        structures = client.infer("ebp_organs", scan, SLICER)[1]["structures"].values()
        return fmean(entry["shell_agreement"] for entry in structures if entry["shells"] and entry["volume_ml"] >= 10)

    scores = {scan: agreement(scan) for scan in set(client.datastore()["objects"]) - {"film", "side"}}
    offered = [client.next_sample("least_agreement", {"seconds": 600})["id"] for _ in scores]
    assert [scores[scan] for scan in offered] == sorted(scores.values())
    assert offered.index("poor") < offered.index("lps")


def test_a_new_organ_is_learnt_from_one_label(client, infer, truths, folder):
    shipped = BUNDLES / "ebp_organs" / "models" / "model.pt"
    before, truth = shipped.read_bytes(), truths["with nodule"]
    affine = nib.load(folder / "studies" / "with nodule.nii.gz").affine
    nib.save(nib.Nifti1Image((truth == 5).astype(np.uint8), affine), folder / "drawn.nii.gz")
    client.save_label(
        "with nodule", str(folder / "drawn.nii.gz"), params={"label_info": [{"name": "nodule", "idx": 1}]}
    )

    client.train_start("ebp_organs", {"max_epochs": 3, "minutes": 60})
    while (status := client.train_status())["status"] in ("SUBMITTED", "RUNNING"):
        time.sleep(2)
    assert status["status"] == "DONE", status["details"]

    assert client.info()["labels"] == [*ORGANS, "nodule", "lung"]
    mask, _ = infer(client, "ebp_interactive", "with nodule", label="nodule", foreground=[deepest(truth == 5)])
    assert dice(mask == 1, truth == 5) > 0.8
    mask, report = infer(client, "ebp_organs", "with nodule")
    assert report["label_names"] == {**ORGANS, "nodule": 14}
    assert dice(mask == 14, truth == 5) > 0.8
    assert dice(mask == 1, truth == 1) > 0.85  # the organs that the label left out are not forgotten
    assert dice(mask == 4, truth == 4) > 0.85
    assert shipped.read_bytes() == before


def test_the_server_keeps_to_this_machine(server, folder):
    client, process = server
    assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
    assert (folder / "addresses.log").read_text() == ""
    url = f"{client.get_server_url()}/info/"
    with requests.Session() as session:
        session.trust_env = False
        assert "access-control-allow-origin" not in session.get(url, headers={"Origin": "http://page.test"}).headers
        assert session.get(url, headers={"Host": "page.test"}).status_code == 400


def test_the_stock_app_serves_the_bundle(infer, truths, folder):
    app = shutil.copytree(Path(sys.prefix, "monailabel", "sample-apps", "monaibundle"), folder / "stock")
    shutil.copytree(BUNDLES / "ebp_organs", app / "model" / "ebp_organs")
    (app / "studies").mkdir()
    for scan in ("lps", "oblique"):
        shutil.copy(folder / "studies" / f"{scan}.nii.gz", app / "studies")
    conf = {"models": "ebp_organs", "zoo_source": "local", "sam2": "false", "skip_trainers": "true"}
    arguments = ["monailabel.main", "start_server", "--app", app, "--studies", app / "studies", "--host", "127.0.0.1"]
    arguments += [word for pair in conf.items() for word in ("--conf", *pair)]
    env = {**os.environ, "MONAI_LABEL_TRACKING_ENABLED": "false", "MONAI_LABEL_SESSION_PATH": str(app / "sessions")}
    with serving(arguments, app, env) as (client, _):
        for scan in ("lps", "oblique"):
            mask, report = infer(client, "ebp_organs", scan)
            assert report["label_names"] == ORGANS
            assert dice(mask > 0, segment(app / "studies" / f"{scan}.nii.gz")[0].numpy() > 0) > 0.999
            assert dice(mask == 1, truths[scan] == 1) > 0.88
            assert dice(mask == 4, truths[scan] == 4) > 0.88
