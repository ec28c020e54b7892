import pytest

from viewsphere.cli.reports.charts import Chart, ChartAxis, Series, scatter


def test_a_point_lies_where_its_ticks_say():
    chart = scatter([Series("", "red", [(0, 2), (10, 4)], ["first", "second"])], "x", "y")
    left, top, right, bottom = chart.plot_area
    assert [text for _, text in chart.y.ticks] == ["0", "1", "2", "3", "4"]
    places = [(attributes["cx"], attributes["cy"], tooltip) for _, attributes, tooltip in chart.marks]
    assert places == [(left, (top + bottom) / 2, "first"), (right, top, "second")]


def test_an_image_keeps_its_shape_and_has_row_zero_on_top():
    chart = Chart.to_scale(ChartAxis.between("", 0, 640), ChartAxis.between("", 480, 0))
    assert chart.row(100) - chart.row(0) == pytest.approx(chart.column(100) - chart.column(0), abs=0.3)


def test_equal_values_still_get_an_axis():
    for axis, value in ((ChartAxis.around("", [0, 0]), 0), (ChartAxis.of_decades("", [0.1]), -1)):
        assert axis.start < axis.end and 0 <= axis.share(value) <= 1
