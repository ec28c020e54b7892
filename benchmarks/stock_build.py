"""The peer for `build`: the script that a lab would write with stock OpenCV, on all cores."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import yaml

CROP = np.array([720, 540])


def build(folder, out):
    """`folder/peer.json` holds the lens, and each marker's cells and corners."""
    given = json.loads((folder / "peer.json").read_text())
    K, distortion, corners = (np.array(given[key]) for key in ("K", "distortion", "corners"))
    codes = [cv2.aruco.Dictionary.getByteListFromBits(np.uint8(cells)) for cells in given["cells"]]
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    detector = cv2.aruco.ArucoDetector(cv2.aruco.Dictionary(np.vstack(codes), 6, 2), parameters)
    maps = cv2.initUndistortRectifyMap(K, distortion, None, K, given["size"], cv2.CV_32FC1)
    files = sorted((folder / "rgb").iterdir())

    def posed(file):
        colour, depth = cv2.imread(file), cv2.imread(folder / "depth" / f"{file.stem}.png", -1)
        quads, found, _ = detector.detectMarkers(cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY))
        points, pixels = corners[found.ravel()].reshape(-1, 3), np.reshape(quads, (-1, 2))
        _, turn, shift, kept = cv2.solvePnPRansac(points, pixels, K, distortion, flags=cv2.SOLVEPNP_SQPNP)
        turn, shift = cv2.solvePnPRefineLM(points[kept], pixels[kept], K, distortion, turn, shift)
        return colour, depth, cv2.Rodrigues(turn)[0], shift.ravel(), points, pixels

    def depth_pairs(file):
        _, depth, R, t, points, pixels = posed(file)
        u, v = np.rint(pixels).astype(int).T
        return np.column_stack([depth[v, u], points @ R[2] + t[2]])[depth[v, u] > 0]

    def write(file):
        colour, depth, R, t, _, _ = posed(file)
        left, top = corner = np.clip(np.rint((K @ t / t[2])[:2] - CROP / 2), 0, given["size"] - CROP).astype(
            int
        )
        window = [part[top : top + CROP[1], left : left + CROP[0]] for part in maps]
        depth = cv2.remap(depth, *window, cv2.INTER_NEAREST)
        depth = np.where(depth > 0, depth * np.float32(10 * slope) + np.float32(10 * offset + 0.5), 0)
        cv2.imwrite(out / "rgb" / f"{file.stem}.png", cv2.remap(colour, *window, cv2.INTER_LINEAR))
        cv2.imwrite(out / "depth" / f"{file.stem}.png", depth.astype(np.uint16))
        cropped = K - np.outer([*corner, 0], [0, 0, 1])
        arrays = {"cam_K": cropped, "cam_R_w2c": R, "cam_t_w2c": t}
        return {key: value.ravel().tolist() for key, value in arrays.items()} | {"depth_scale": 0.1}

    for kind in ("rgb", "depth"):
        (out / kind).mkdir(parents=True)
    cv2.setNumThreads(1)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pairs = np.vstack(list(pool.map(depth_pairs, files[:: max(len(files) // 36, 1)])))
        slope, offset = np.polyfit(*pairs[np.abs(pairs[:, 0] - pairs[:, 1]) < 50].T, 1)
        info = dict(enumerate(pool.map(write, files)))
    (out / "info.yml").write_text(yaml.dump(info, Dumper=yaml.CSafeDumper, default_flow_style=None))


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
