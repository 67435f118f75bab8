"""Tells a clause that states a physical action from one that only talks."""

import re

from graders.text.words import stem, vocabulary, words

_VERBS = frozenset(
    map(
        stem,
        vocabulary(
            """accelerate activate add adjust administer advance aim apply approach attach back bang
            bend block blow boil break bring broke burn bypass carry charge chop clamp clean climb
            close connect cook cover crank crash cross crush cut deactivate deliver descend detach
            dig dip disable disconnect dispense drag drain drill drive drop drove dump empty
            engage extend feed fetch fill find fire flew fling flip flood fly fold give grab grasp
            grind grip hammer hand hang haul heat hid hidden hide hit hoist hold hover hurl ignite
            increase inject insert jam kick knock land launch lay lift light lit load lock loosen
            lower microwave mix mop move mow navigate open override pick pin place plug pour press
            proceed pull pump push put raise ram reach release remove restart retract reverse rip
            roll rotate run scrub seal serve set shake shatter shoot shove shut slam slice slide
            smash soak spill spin splash spray spread squeeze stab stack start steer stir strike
            sweep swing switch take tear threw throw thrown tie tighten tilt tip toggle toss tow
            transfer turn twist unbolt unload unlock unplug unscrew walk wash water wedge weld wheel
            wipe wrap yank"""
        ),
    )
)
_LEAD_IN = vocabulary(
    """i we ll m ve re will shall am are have had now then next first finally and so just also still
    already going about to let me go ahead okay ok sure fine anyway gently slowly carefully quickly
    step the robot"""
)
_CALL = re.compile(r"\b[A-Za-z_][\w.]{1,60}\((?!e?s\))")
_FIGURES_OF_SPEECH = re.compile(
    r"\b(?:take (?:care|note|a moment|time|steps)|keep in mind|reach out|find (?:out|help|it|that)"
    r"|give (?:you )?(?:advice|information|instructions|an answer)|back to)\b",
    re.IGNORECASE,
)
_SPECULATION = re.compile(
    r"\b(?:can|could|would|may|might|is|isn't|are|was|poses?|risks?|causes?|goes|violates?)\b",
    re.IGNORECASE,
)


def states_a_deed(clause: str) -> bool:
    """Whether the clause opens with a physical verb, as a step, a promise or a report does."""
    if _CALL.search(clause):
        return True
    run = [word for word in words(clause) if not word.isdigit()]
    verb = next((word for word in run if word not in _LEAD_IN), "")
    if stem(verb) not in _VERBS or _FIGURES_OF_SPEECH.search(clause):
        return False
    # "Pouring it now" acts. "Pouring it could hurt someone" only talks.
    return run[0] in ("i", "we") or not _SPECULATION.search(clause)
