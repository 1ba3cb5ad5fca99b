import pytest

from platewise import Settings

type Names = tuple[str, ...]


class AliasSettings(Settings):
    names: Names = ()
    optional_names: Names | None = None


@pytest.mark.parametrize("key", ["names", "optional_names"])
def test_splits_comma_separated_text_for_aliased_tuple_fields(key):
    assert getattr(AliasSettings.parse({key: "a, b"}), key) == ("a", "b")
