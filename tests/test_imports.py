"""Import rules that import-linter's contracts do not express."""

from graphlib import TopologicalSorter

import grimp


def test_no_import_cycle_between_files():
    graph = grimp.build_graph(
        "platewise", "platewise_plugins", exclude_type_checking_imports=True, cache_dir=None
    )
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # static_order raises CycleError with the modules of a cycle.
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300
