"""Hypothesis strategies for input that is nearly right."""

import copy

from hypothesis import strategies as st

_AWKWARD = [None, True, -1, 0, 2**31, 2**64, 10**30, 1.5, 1e308, "", "-1", "1e999999999", "0-4000000000", "\0", "null"]

#: Any JSON value, with a bias to those that break parsers.
junk = st.recursive(
    st.sampled_from(_AWKWARD) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def mutations(draw, document, within=None):
    """The document with junk in place of one of its values, at any depth, under the key `within` if that is given."""
    holder = [copy.deepcopy(document)]
    parent, key = draw(st.sampled_from(list(_places(holder[0], within) if within else _places(holder, 0))))
    parent[key] = draw(junk)
    return holder[0]


def _places(parent, key):
    value = parent[key]
    for inner in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from _places(value, inner)
    yield parent, key
