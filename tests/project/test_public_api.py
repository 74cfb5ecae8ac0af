"""The public names and their signatures are a promise. `public_api.txt` may only ever gain."""

import importlib
import inspect

from support import ROOT

MODULES = ["", ".callbacks", ".heads", ".metrics", ".distillation", ".ops", ".sklearn"]


def signature(thing):
    """Without annotations; empty for a property or a class that users do not construct."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Warning)):
        return ""
    full = inspect.signature(thing)
    parameters = [p.replace(annotation=p.empty) for n, p in full.parameters.items() if n != "self"]
    return str(full.replace(parameters=parameters, return_annotation=full.empty))


def _members(cls):
    """Those that the package adds or documents. A head's methods are the learner's alone."""
    if cls.__module__.startswith("tf_boosted.heads"):
        return
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        if name.startswith("_") or not owner.__module__.startswith("tf_boosted"):
            continue
        member = vars(owner)[name]
        member = getattr(cls, name) if isinstance(member, classmethod) else member
        foreign = [base for base in cls.__mro__ if not base.__module__.startswith("tf_boosted")]
        inherited = any(hasattr(base, name) for base in foreign)
        is_own = getattr(getattr(member, "fget", member), "__module__", "").startswith("tf_boosted")
        is_routine = isinstance(member, property) or inspect.isroutine(member)
        if is_own and is_routine and (member.__doc__ or not inherited):
            yield name, member


def public_names():
    for suffix in MODULES:
        module = importlib.import_module(f"tf_boosted{suffix}")
        for name in module.__all__:
            thing = getattr(module, name)
            if inspect.ismodule(thing):
                continue
            yield f"tfbt{suffix}.{name}", thing
            for member_name, member in _members(thing) if inspect.isclass(thing) else ():
                yield f"tfbt{suffix}.{name}.{member_name}", member


def surface():
    names = list(public_names())
    lines = {}
    for name, thing in names:
        key = thing if inspect.isroutine(thing) or isinstance(thing, property) else name
        lines.setdefault(key, []).append(name)
    things = dict(names)
    return [" ".join(same) + signature(things[same[0]]) for same in lines.values()]


def test_public_names_and_signatures_are_pinned():
    assert surface() == (ROOT / "tests/public_api.txt").read_text().splitlines()
