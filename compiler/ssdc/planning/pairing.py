"""Whether a draft is of a size that usually pays. Only `ssdc bench` can say for sure."""

from ssdc.models.family import Family

# A pass costs about what its weights take to read. With 7 of 10 drafted tokens accepted, a draft
# of a quarter of the cost gains 1.5 times at best, before any overhead.
_LARGEST = 1 / 4
# Below this the draft's passes are already nearly free, and a smaller one only agrees less.
_SMALLEST = 1 / 200


def size_warning(target: Family, draft: Family) -> str | None:
    share = draft.parameters / target.parameters
    if share > _LARGEST:
        return (
            f"the draft has {share:.0%} of the target's parameters, so it is probably too large to "
            "pay. A tenth or less is usual; or give it a lower precision than the target's"
        )
    if share < _SMALLEST:
        return (
            f"the draft has 1/{1 / share:.0f} of the target's parameters, so it is probably too "
            "small to agree with it often. One of about 1/10 to 1/100 is usually faster"
        )
    return None
