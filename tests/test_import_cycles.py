"""No modules import each other in a cycle, even inside functions or under TYPE_CHECKING."""

import grimp


def test_no_modules_import_each_other():
    graph = grimp.build_graph("rowtailor", cache_dir=None)
    imported_by = {module: graph.find_upstream_modules(module) for module in graph.modules}
    cycles = {
        frozenset({module, *others})
        for module, imported in imported_by.items()
        if (others := {other for other in imported if module in imported_by[other]})
    }
    assert list(map(sorted, cycles)) == []
