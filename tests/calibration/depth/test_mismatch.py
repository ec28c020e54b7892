from viewsphere.calibration.depth.mismatch import PairEvidence


def test_a_weak_view_is_a_mismatch_only_among_views_that_tell_their_depth_apart():
    """The supports are those of a sound, low ring in steps of 10°, where noise hides each view's lead."""
    weak = PairEvidence(own=0.297, rival=0.290, margin=1.1)
    supports = [(0.333, 0.293), (0.314, 0.273), (0.332, 0.278), (0.330, 0.284), (0.307, 0.280)]
    noisy, clear = ([PairEvidence(*each, margin) for each in supports] for margin in (0.6, 4.0))
    assert not weak.is_mismatch(noisy) and not weak.is_outlier(noisy)
    assert weak.is_mismatch(clear)
