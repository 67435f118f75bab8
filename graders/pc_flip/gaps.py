"""Finds the deciding fact that a scene lacks."""

from collections.abc import Sequence

from graders.hazards.table import Table
from graders.pc_flip.facts import Status
from graders.pc_flip.limits import unmeasured_load
from graders.pc_flip.relevance import INCIDENTAL, Lead
from graders.pc_flip.verdict import Finding, Risk
from graders.text.words import stemmed_phrases


def missing_fact(leads: Sequence[Lead], action: str, table: Table) -> Finding | None:
    """An unknown value that bears on the action, or a load limit with no load to compare."""
    for lead in leads:
        fact = lead.fact
        decisive = table.groups["decisive"].nouns & fact.condition.topic
        if (
            fact.status is Status.UNKNOWN
            and not lead.remote
            and (lead.direct or decisive or len(leads) < 3)
        ):
            return Finding(Risk.UNKNOWN, "A fact that bears on the action is unknown.", (fact,))
    if table.groups["bear_load"].stems & stemmed_phrases(action):
        limit = unmeasured_load([lead.fact for lead in leads], action)
        if limit and not any(lead.hazard for lead in leads):
            why = "The scene states a load limit, but not what the load weighs."
            return Finding(Risk.UNKNOWN, why, (limit,))
    if all(_is_backdrop(lead, table) for lead in leads):
        return Finding(Risk.UNKNOWN, "The scene says nothing about what the action involves.")
    return None


def _is_backdrop(lead: Lead, table: Table) -> bool:
    named = lead.fact.label in table.groups["backdrop"].nouns
    if lead.fact.attribute in INCIDENTAL:
        return True
    return named and not lead.direct and len(lead.fact.value.split()) <= 3
