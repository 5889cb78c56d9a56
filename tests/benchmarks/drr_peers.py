"""Other renderers, set up for one of our geometries, and a float64 reference.

Each takes a CT (X, Y, Z) in HU whose voxel axes are the world's, its spacing, and a PA geometry turned by `yaw_deg`
about the middle of the scan. It returns a function that renders (columns, rows) millimetres of water.
"""

import math

import numpy as np
import torch


def water(hu):
    return (hu.float() / 1000 + 1).clamp(min=0)


def ray_ends(geometry, reach_mm=600.0):
    """World points (columns, rows, 3) on each ray, before and behind the scan."""
    return [geometry.pixels() @ matrix[:3].T for matrix in geometry.ray_matrices(-reach_mm, reach_mm)]


def reference(hu, affine, starts, ends):
    """Siddon's method as first published: sort all crossings of each ray (N, 3) with the voxels' faces."""
    to_voxel = np.linalg.inv(affine)
    first, last = (np.asarray(points) @ to_voxel[:3, :3].T + to_voxel[:3, 3] + 0.5 for points in (starts, ends))
    with np.errstate(divide="ignore", invalid="ignore"):
        faces = [(np.arange(n + 1) - first[:, [k]]) / (last - first)[:, [k]] for k, n in enumerate(hu.shape)]
    times = np.sort(np.nan_to_num(np.hstack(faces)).clip(0, 1))
    middles = first[:, None] + (times[:, 1:, None] + times[:, :-1, None]) / 2 * (last - first)[:, None]
    inside = ((middles >= 0) & (middles < hu.shape)).all(-1)
    values = np.asarray(hu)[tuple(np.moveaxis(middles.astype(int) * inside[..., None], -1, 0))].astype(float)
    lengths = np.linalg.norm(np.asarray(ends - starts), axis=-1)
    return (np.diff(times) * inside * np.maximum(values / 1000 + 1, 0)).sum(1) * lengths


def itk_image(values, spacing, dtype):
    import itk

    image = itk.image_from_array(np.ascontiguousarray(values.numpy().T, dtype))
    image.SetSpacing(spacing)
    return image


def itk_siddon(hu, spacing, geometry, yaw_deg):
    import itk

    image = itk_image(hu, spacing, np.float32)
    size, source_mm = geometry.shape[0], -geometry.source_depth_mm
    transform = itk.Euler3DTransform[itk.D].New()
    transform.SetCenter((np.multiply(hu.shape, spacing) / 2).tolist())
    rays = itk.SiddonJacobsRayCastInterpolateImageFunction[type(image), itk.D].New()
    rays.SetProjectionAngle(math.radians(yaw_deg))
    rays.SetFocalPointToIsocenterDistance(source_mm)
    rays.SetThreshold(-1000)
    rays.SetTransform(transform)
    rays.Initialize()
    corner_mm = -(size - 1) / 2 * geometry.pixel_mm
    film = itk.ResampleImageFilter[type(image), type(image)].New(
        Input=image, Interpolator=rays, Size=[size, size, 1], OutputOrigin=[corner_mm, corner_mm, -source_mm]
    )
    film.SetOutputSpacing([geometry.pixel_mm, geometry.pixel_mm, 1.0])
    offsets_mm = corner_mm + geometry.pixel_mm * np.arange(size)
    lengths_mm = np.sqrt(offsets_mm[:, None] ** 2 + offsets_mm**2 + source_mm**2)  # ITK leaves this factor out

    def render():
        film.Modified()
        film.Update()
        return itk.array_view_from_image(film.GetOutput())[0].T[::-1, ::-1] * lengths_mm / 1000

    return render


def rtk_joseph(hu, spacing, geometry, yaw_deg):
    import itk

    image = itk_image(water(hu), spacing, np.float32)
    image.SetOrigin((-(np.array(hu.shape) - 1) / 2 * spacing).tolist())
    size, pose = geometry.shape[0], geometry.camera_to_world[:3, :3].numpy()
    cone = itk.ThreeDCircularProjectionGeometry.New()
    cone.AddProjection(  # the film stands as far behind the isocentre as the source in front, at twice the scale
        itk.Point[itk.D, 3](pose[:, 2] * geometry.source_depth_mm),
        itk.Point[itk.D, 3](pose[:, 2] * -geometry.source_depth_mm),
        *(itk.Vector[itk.D, 3](pose[:, axis].tolist()) for axis in (0, 1)),
    )
    blank = itk_image(torch.zeros(size, size, 1), [2 * geometry.pixel_mm] * 3, np.float32)
    blank.SetOrigin([-(size - 1) * geometry.pixel_mm] * 2 + [0.0])
    film = itk.JosephForwardProjectionImageFilter[type(image), type(image)].New(Geometry=cone, InPlace=False)
    film.SetInput(0, blank)
    film.SetInput(1, image)

    def render():
        film.Modified()
        film.Update()
        return itk.array_view_from_image(film.GetOutput())[0].T

    return render


def nanodrr(hu, spacing, geometry, yaw_deg):
    from nanodrr.data import Subject
    from nanodrr.drr import DRR

    volume = water(hu).permute(2, 1, 0)[None, None].contiguous()
    affine = torch.diag(torch.tensor([*spacing, 1.0]))
    grid = Subject._make_voxel_to_grid(volume.shape)
    subject = Subject(volume, volume * 0, affine, affine.inverse(), grid, torch.zeros(3), convert_to_mu=False)
    size, source_mm, pixel_mm = geometry.shape[0], -geometry.source_depth_mm, geometry.pixel_mm
    scale = (source_mm + 400) / source_mm
    drr = DRR.from_carm_intrinsics(source_mm * scale, pixel_mm * scale, pixel_mm * scale, 0, 0, size, size)
    pose = geometry.camera_to_world.float().clone()
    pose[:3, 3] -= source_mm * pose[:3, 2]
    subject, drr, pose = subject.to(hu.device), drr.to(hu.device), pose[None].to(hu.device)
    return lambda: drr(subject, pose)[0, 0].T


def diffdrr(hu, spacing, geometry, yaw_deg):
    from diffdrr.renderers import Siddon

    volume, renderer = water(hu), Siddon()
    starts, ends = (points.flatten(0, 1)[None].float() for points in ray_ends(geometry))
    lengths = (ends - starts).norm(dim=-1)[:, None]
    starts, ends = starts / torch.tensor(spacing), ends / torch.tensor(spacing)

    def render():
        parts = zip(starts.split(16384, 1), ends.split(16384, 1), lengths.split(16384, 2), strict=True)
        return torch.cat([renderer(volume, *part) for part in parts], -1).view(geometry.shape)

    return render
