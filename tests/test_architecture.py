"""Rules that import-linter cannot check, as it is told to pass over `TYPE_CHECKING` imports."""

import re
from pathlib import Path

import grimp

import unsay

SOURCE = Path(unsay.__file__).parent


def test_no_import_cycle_even_in_functions_or_for_type_checking():
    graph = grimp.build_graph("unsay", exclude_type_checking_imports=False, cache_dir=None)
    packages = [module for module in graph.modules if graph.find_children(module)]
    assert "unsay.engine.distributed" in packages
    assert [edge for name in packages for edge in graph.nominate_cycle_breakers(name)] == []


def test_only_the_engine_reaches_into_a_model():
    reaching = re.compile(r"engine(\(\))?\.(model|runner)\b")
    paths = [path for path in SOURCE.rglob("*.py") if reaching.search(path.read_text("utf-8"))]
    assert {path.relative_to(SOURCE).parts[0] for path in paths} == {"engine"}
