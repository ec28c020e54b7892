import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def modules(*folders):
    files = {file.resolve() for folder in folders for file in (ROOT / folder).rglob("*.py")}
    return {file.relative_to(ROOT): ast.parse(file.read_text("utf-8")) for file in sorted(files)}


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for file, tree in modules("viewsphere", "acquisition", "calibration", "drivers", "configs").items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(file))
    assert len(places) > 100
    assert {name: files for name, files in places.items() if len(files) > 1} == {}


def test_tests_do_not_import_from_the_benchmarks():
    imported = {
        (str(file), node.module.split(".")[0])
        for file, tree in modules("tests").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module
    }
    assert imported and [file for file, package in imported if package == "benchmarks"] == []
