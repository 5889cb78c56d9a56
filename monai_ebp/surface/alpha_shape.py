"""From boundary points on a lattice to a solid: Delaunay alpha shape, voxelising, hole filling and thinning."""

import numpy as np
import torch
from edt import sdf
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import Delaunay

from monai_ebp.geometry.field import Field

__all__ = ["alpha_solid", "alpha_triangles", "voxelise_triangles"]

_FACES = [(1, 2, 3), (0, 2, 3), (0, 1, 3), (0, 1, 2)]  # face i is opposite vertex i, as in Delaunay.neighbors
_POINT_GAP = 0.6  # of alpha; points this far apart still make tetrahedra that are small enough to keep
_JITTER = 1e-4  # of alpha; lattice points lie on common spheres, which leaves their triangulation undefined


def alpha_triangles(points: NDArray[np.floating], alpha: float) -> NDArray[np.integer]:
    """Return the surface of the Delaunay tetrahedra whose circumradius is at most `alpha`.

    Args:
        points: (M, 3) coordinates, in the unit of `alpha`.

    Returns:
        (F, 3) indices into `points`.
    """
    if len(points) < 5:
        return np.empty((0, 3), dtype=np.intp)
    jittered = points - points.mean(axis=0) + np.random.default_rng(0).normal(0, _JITTER * alpha, points.shape)
    mesh = Delaunay(jittered)
    corners = jittered[mesh.simplices]
    edges = corners[:, 1:] - corners[:, :1]
    normals = np.cross(np.roll(edges, -1, axis=1), np.roll(edges, -2, axis=1))
    scaled_centres = np.einsum("tij,ti->tj", normals, np.square(edges).sum(axis=2))
    determinants = np.einsum("tj,tj->t", edges[:, 0], normals[:, 0])
    kept = np.linalg.norm(scaled_centres, axis=1) <= 2 * alpha * np.abs(determinants)
    exposed = (mesh.neighbors[kept] < 0) | ~kept[mesh.neighbors[kept]]
    return mesh.simplices[kept][:, _FACES][exposed]


def voxelise_triangles(triangles: NDArray[np.floating], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Mark the voxels that (F, 3, 3) triangles, in voxel indices, pass through. A closed mesh comes out watertight."""
    marked = np.zeros(shape, dtype=bool)
    extents = np.ptp(triangles, axis=1).max(axis=1)
    divisions = np.floor(2 * extents).astype(int) + 1  # pieces under half a voxel wide
    for count in np.unique(divisions):
        weights = np.array([(i, j, count - i - j) for i in range(count + 1) for j in range(count + 1 - i)]) / count
        marked[tuple(np.rint(weights @ triangles[divisions == count]).astype(np.intp).T)] = True
    return marked


def _enclosed(mask: NDArray[np.bool_], axes: tuple[int, ...] = (0, 1, 2)) -> NDArray[np.bool_]:
    """Tell what cannot be reached from the empty rim by moves along `axes`; far quicker than `binary_fill_holes`."""
    moves = ndimage.generate_binary_structure(3, 1)
    for axis in {0, 1, 2} - set(axes):
        np.moveaxis(moves, axis, 0)[[0, 2]] = False
    regions, count = ndimage.label(~mask, moves)
    enclosed = np.ones(count + 1, dtype=bool)
    enclosed[regions[tuple(0 if axis in axes else slice(None) for axis in range(3))]] = False
    return enclosed[regions]


def _fill_holes(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Fill what two of the three slices through a voxel enclose, so that one leak does not leave the solid hollow."""
    axial, coronal, sagittal = (_enclosed(mask, plane) for plane in ((0, 1), (0, 2), (1, 2)))
    return _enclosed(axial & coronal | sagittal & (axial | coronal))


def _outer_points(solid: NDArray[np.bool_], cell: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the indices of one exposed voxel in each block of `cell` voxels. The rest add only work."""
    exposed = np.random.default_rng(0).permutation(np.argwhere(solid & ~ndimage.binary_erosion(solid)))
    blocks = np.ravel_multi_index((exposed / np.maximum(cell, 1)).astype(np.intp).T, solid.shape)
    return exposed[np.unique(blocks, return_index=True)[1]].astype(float)


def alpha_solid(boundary: Field, alpha_mm: float, thinning_mm: float) -> Field:
    """Close, fill and thin a cloud of boundary points.

    Args:
        boundary: positive at the lattice points that lie on or inside the boundary.
        alpha_mm: the largest circumradius kept. Gaps up to about twice this wide are closed, and so are hollows.
        thinning_mm: how much is taken off the solid, since the cloud has thickness on both sides of the boundary.

    Returns:
        The signed distance to the solid in millimetres, positive inside, on the same lattice with one more point
        on each side.
    """
    voxel_to_world = boundary.voxel_to_world.clone()
    voxel_to_world[:3, 3] -= voxel_to_world[:3, :3].sum(dim=1)
    axes_mm = voxel_to_world[:3, :3].cpu().numpy()
    spacing_mm = np.linalg.norm(axes_mm, axis=0)
    solid = _fill_holes(np.pad((boundary.values > 0).cpu().numpy(), 1))
    points = _outer_points(solid, _POINT_GAP * alpha_mm / spacing_mm)
    triangles = points[alpha_triangles(points @ axes_mm.T, alpha_mm)]
    solid = _fill_holes(solid | voxelise_triangles(triangles, solid.shape))
    between_centres_mm = sdf(solid, anisotropy=tuple(spacing_mm), black_border=True)
    depth_mm = between_centres_mm - np.sign(between_centres_mm) * spacing_mm.min() / 2 - thinning_mm
    return Field(torch.from_numpy(depth_mm).float().to(boundary.values.device), voxel_to_world)
