"""Turns rustdoc's JSON into one line for each fact that another crate can rely on.

Lines are written so that a compatible change only adds to them. So a struct's fields get a line each, and share one
more line only if a caller may count on there being no others. The same goes for variants and for a trait's methods.
"""

from collections.abc import Iterator
from typing import Any

Json = Any

# The compiler's own marker traits, which no stable program can name.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "UnsafeUnpin"}


def tagged(value: Json) -> tuple[str, Json]:
    """The variant and the content of an enum, as serde writes one."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def listed(items: list[str], before: str, after: str) -> str:
    return f"{before}{', '.join(items)}{after}" if items else ""


class Crate:
    def __init__(self, rustdoc: Json) -> None:
        self.items = rustdoc["index"]
        self.paths = rustdoc["paths"]
        self.root = self.item(rustdoc["root"])

    def item(self, key: int) -> Json:
        return self.items[str(key)]

    def lines(self) -> Iterator[str]:
        return self.describe(self.root, self.root["name"])

    # Items

    def describe(self, item: Json, path: str) -> Iterator[str]:
        kind, inner = tagged(item["inner"])
        match kind:
            case "module":
                for key in inner["items"]:
                    yield from self.export(self.item(key), path)
            case "struct":
                yield f"struct {path}{self.generics(inner['generics'])}"
                yield from self.fields(item, inner["kind"], path)
                yield from self.impls(inner["impls"], path)
            case "enum":
                yield f"enum {path}{self.generics(inner['generics'])}"
                yield from self.variants(item, inner, path)
                yield from self.impls(inner["impls"], path)
            case "trait":
                yield from self.trait(inner, path)
            case "function":
                yield f"fn {path}{self.generics(inner['generics'])}{self.signature(inner)}"
                if inner["header"]["is_const"]:
                    yield f"const fn {path}"
            case "constant" | "assoc_const" | "static":
                yield f"const {path}: {self.type(inner['type'])}"
            case "type_alias":
                yield f"type {path}{self.generics(inner['generics'])} = {self.type(inner['type'])}"
            case "assoc_type":
                yield f"type {path}{listed(self.bounds(inner['bounds']), ': ', '')}"
            case "macro" | "proc_macro":
                yield f"macro {path}"
                for helper in inner["helpers"] if kind == "proc_macro" else []:
                    yield f"macro {path} takes #[{helper}]"
            case _:
                raise ValueError(f"{path} is an item of a kind that isn't handled: {kind}")

    def export(self, item: Json, module: str) -> Iterator[str]:
        use = item["inner"].get("use")
        if use is None:
            yield from self.describe(item, f"{module}::{item['name']}")
        elif str(use["id"]) not in self.items:
            yield f"use {module}::{use['name']} = {use['source']}"
        else:
            yield from self.describe(self.item(use["id"]), module if use["is_glob"] else f"{module}::{use['name']}")

    def fields(self, item: Json, shape: Json, path: str) -> Iterator[str]:
        kind, inner = tagged(shape)
        keys = (inner if kind == "tuple" else inner["fields"]) if inner else []
        fields = [self.item(key) for key in keys if key is not None]
        for field in fields:
            yield f"field {path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        has_private = None in keys or (isinstance(inner, dict) and inner["has_stripped_fields"])
        if not has_private and "non_exhaustive" not in item["attrs"]:
            yield f"exactly {path} {{{', '.join(field['name'] for field in fields)}}}"

    def variants(self, item: Json, enum: Json, path: str) -> Iterator[str]:
        variants = [self.item(key) for key in enum["variants"]]
        can_be_cast = all(variant["inner"]["variant"]["kind"] == "plain" for variant in variants)
        for position, variant in enumerate(variants):
            name = f"{path}::{variant['name']}"
            yield f"variant {name} = {position}" if can_be_cast else f"variant {name}"
            yield from self.fields(variant, variant["inner"]["variant"]["kind"], name)
        if "non_exhaustive" not in item["attrs"]:
            yield f"exactly {path} {{{', '.join(variant['name'] for variant in variants)}}}"

    def trait(self, trait: Json, path: str) -> Iterator[str]:
        yield f"trait {path}{self.generics(trait['generics'])}{listed(self.bounds(trait['bounds']), ': ', '')}"
        if trait["is_dyn_compatible"]:
            yield f"dyn {path}"
        required = []
        for member in map(self.item, trait["items"]):
            yield from self.describe(member, f"{path}::{member['name']}")
            kind, inner = tagged(member["inner"])
            if not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]:
                required.append(member["name"])
        yield f"exactly {path} requires {{{', '.join(sorted(required))}}}"
        yield from self.impls(trait["implementations"], path)

    def impls(self, keys: list[int], path: str) -> Iterator[str]:
        for key in keys:
            impl = self.item(key)["inner"]["impl"]
            members = [self.item(member) for member in impl["items"] if str(member) in self.items]
            if impl["trait"] is None:
                for member in members:
                    yield from self.describe(member, f"{path}{self.generics(impl['generics'])}::{member['name']}")
            elif not (impl["blanket_impl"] or impl["is_negative"] or self.path(impl["trait"]) in UNSTABLE_TRAITS):
                line = f"impl{self.generics(impl['generics'])} {self.path(impl['trait'])} for {self.type(impl['for'])}"
                yield line
                for member in members:
                    if associated := member["inner"].get("assoc_type"):
                        yield f"{line} has {member['name']} = {self.type(associated['type'])}"

    # Types

    def signature(self, function: Json) -> str:
        inputs = [
            f"self: {self.type(kind)}" if name == "self" else self.type(kind)
            for name, kind in function["sig"]["inputs"]
        ]
        qualifiers = "".join(f" {word}" for word in ("unsafe", "async") if function["header"][f"is_{word}"])
        return f"({', '.join(inputs)}){self.returns(function['sig']['output'])}{qualifiers}"

    def returns(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def generics(self, generics: Json) -> str:
        parts = []
        for parameter in generics["params"]:
            kind, inner = tagged(parameter["kind"])
            if kind != "type":
                parts.append(parameter["name"])
            elif not inner["is_synthetic"]:
                default = f" = {self.type(inner['default'])}" if inner["default"] else ""
                parts.append(self.bounded(parameter["name"], inner["bounds"]) + default)
        for predicate in generics["where_predicates"]:
            if bound := predicate.get("bound_predicate"):
                parts.append(self.bounded(self.type(bound["type"]), bound["bounds"]))
        return listed(parts, "<", ">")

    def bounded(self, name: str, bounds: list[Json]) -> str:
        return f"{name}: {' + '.join(self.bounds(bounds))}" if bounds else name

    def bounds(self, bounds: list[Json]) -> list[str]:
        names = []
        for kind, inner in map(tagged, bounds):
            if kind == "trait_bound":
                names.append(("?" if inner["modifier"] == "maybe" else "") + self.path(inner["trait"]))
            elif kind == "outlives":
                names.append(inner)
        return sorted(names)

    def path(self, path: Json) -> str:
        """Only the last name counts, so that an item may move between private modules."""
        known = self.paths.get(str(path["id"]))
        name: str = known["path"][-1] if known else path["path"].rpartition("::")[2]
        if path["args"] is None:
            return name
        kind, inner = tagged(path["args"])
        if kind == "parenthesized":
            return f"{name}({', '.join(map(self.type, inner['inputs']))}){self.returns(inner['output'])}"
        arguments = [self.term(argument) for argument in inner["args"]]
        for constraint in inner["constraints"]:
            kind, binding = tagged(constraint["binding"])
            if kind == "equality":
                arguments.append(f"{constraint['name']} = {self.term(binding)}")
            else:
                arguments.append(self.bounded(constraint["name"], binding))
        return name + listed(arguments, "<", ">")

    def term(self, term: Json) -> str:
        kind, inner = tagged(term)
        return self.type(inner) if kind == "type" else str(inner if kind == "lifetime" else inner["expr"])

    def type(self, value: Json) -> str:
        kind, inner = tagged(value)
        match kind:
            case "primitive" | "generic":
                return str(inner)
            case "resolved_path":
                return self.path(inner)
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' if inner['is_mutable'] else ''}{self.type(inner['type'])}"
            case "raw_pointer":
                return f"*{'mut' if inner['is_mutable'] else 'const'} {self.type(inner['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, inner))})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "impl_trait":
                return f"impl {' + '.join(self.bounds(inner))}"
            case "dyn_trait":
                return f"dyn {' + '.join(self.path(bound['trait']) for bound in inner['traits'])}"
            case "function_pointer":
                return f"fn{self.signature(inner)}"
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        raise ValueError(f"a kind of type that isn't handled: {kind}")
