"""What a report shows of a rig's calibration."""

from pathlib import Path

import numpy as np

from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.cli.reports.charts import Series, scatter, shade
from viewsphere.cli.reports.page import write_page
from viewsphere.geometry.transforms import to_vector


def calibration_section(calibration: RigCalibration) -> dict:
    """The values of the `calibration` macro in templates/charts.html."""
    depth_charts = {}
    for name, own in calibration.sensors.items():
        if own.depth and own.depth.samples:
            samples = np.array(own.depth.samples)
            samples = samples[np.abs(samples[:, 2]) < 50]
            both = (
                Series("as measured", "#d6604d", samples[:, :2]),
                Series("corrected", "#2166ac", samples[:, ::2]),
            )
            depth_charts[name] = scatter(both, "measured depth, mm", "error, mm") if len(samples) else None
    baselines = {
        name: float(np.linalg.norm(to_vector(np.array(own.mounting.T_sensor_reference))[3:]))
        for name, own in calibration.sensors.items()
        if own.mounting
    }
    return {
        "of": calibration,
        "field": _field_map(calibration) if calibration.field else None,
        "depth": depth_charts,
        "baselines": baselines,
    }


def _field_map(calibration: RigCalibration) -> dict:
    """The markers from above, those on the rim folded outwards, each with an arrow from its drawn place."""
    field, findings = calibration.field, {finding.id: finding for finding in calibration.markers}
    corners = field.corners
    outwards = field.T_world_marker[:, None, :2, 2] * (field.T_world_marker[:, 2, 2] < 0.5)[:, None, None]
    flat = (corners[..., :2] - corners[..., 2:] * outwards) * [1, -1]
    largest = max((np.hypot(*finding.slide_mm) for finding in findings.values()), default=0)
    gain = int(np.clip(0.7 * np.median(field.sizes) / max(largest, 1e-6), 1, 100))
    markers = []
    for marker_id, quad, size in zip(field.ids.tolist(), flat, field.sizes, strict=True):
        found, centre = findings.get(marker_id), quad.mean(0)
        slide = np.array(found.slide_mm if found else (0, 0))
        arrow = slide @ [quad[1] - quad[0], quad[0] - quad[3]] / size * gain
        unseen = found and not found.shots
        markers.append({
            "id": marker_id,
            "outline": " ".join(f"{x:.1f},{y:.1f}" for x, y in quad),
            "arrow": np.round([*(centre - arrow), *centre], 1).tolist(),
            "colour": "#b2182b" if found and found.fault else "#eee" if unseen else shade(1 / 3),
            "finding": found,
        })  # fmt: skip
    low, high = flat.min((0, 1)) - 10, flat.max((0, 1)) + 10
    return {"box": " ".join(f"{v:.0f}" for v in (*low, *(high - low))), "markers": markers, "gain": gain}


def write_calibration_report(path: Path, calibration: RigCalibration) -> None:
    write_page(path, "rig.html", "Rig calibration", section=calibration_section(calibration))
