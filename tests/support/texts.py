"""Text that a shell, a scheduler or a template would misread, for property tests."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_SYNTAX = st.sampled_from(
    [
        *" \t\r\n\"'`\\$#%&;|*!~=,(){}[]@",
        *("$(id)", "$ENV(HOME)", "[exit]", "]]", "{{ 1 }}", "\n#SBATCH -H", "\udcff"),
    ]
)
_CHARACTERS = st.characters(exclude_characters="\0", exclude_categories=["Cs"])

TEXT = st.lists(_SYNTAX | _CHARACTERS, max_size=8).map("".join)
LINE = TEXT.map(lambda text: "".join(filter(str.isprintable, text))).filter(bool)

reusing_fixtures = settings(
    max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
