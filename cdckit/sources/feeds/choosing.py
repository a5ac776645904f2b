"""Decide a table's key and its columns' types, from all that is known of it."""

from collections.abc import Mapping

from msgspec import structs

from cdckit.model.errors import BadInput
from cdckit.sources.feeds.codecs import TEXT, Codec, Form
from cdckit.sources.feeds.declared import Declared, Field
from cdckit.sources.feeds.facts import TableFacts
from cdckit.sources.feeds.inference import Sightings, has_non_finite, inferred, numeric
from cdckit.sources.feeds.layout import FIRST_FAMILY
from cdckit.sources.feeds.messages import key_part


def choose_codec(embedded: Codec | None, field: Field | None, seen: Sightings) -> Codec:
    """A message's own schema wins, except where it hides a sign or a decimal that the definition shows."""
    codec, declared = embedded, field and field.codec
    if declared and (embedded is None or (embedded.type, declared.type) == ("BIGINT", "UBIGINT")):
        codec = declared
    elif declared and embedded in (TEXT, Codec("DECIMAL")) and declared.type.startswith("DECIMAL"):
        codec = structs.replace(declared, form=Form.PLAIN)
    if codec is None:
        return inferred(seen)
    if codec.type == "DECIMAL":
        return numeric(seen)
    # "1234" is base64 too. As a plain decimal it would have a point, unless the scale is 0.
    could_be_plain = embedded is None and codec.scale == 0 and not codec.type.endswith("[]")
    if codec.form == Form.UNSCALED and not seen.has_base64 and (seen.has_numerals or could_be_plain):
        codec = structs.replace(codec, form=Form.PLAIN)
    is_plain_decimal = codec.form == Form.PLAIN and codec.type.startswith("DECIMAL")
    return Codec("VARCHAR") if is_plain_decimal and has_non_finite(seen) else codec


def choose_key(
    name: str, table: TableFacts, declared: Declared | None, shapes: list[int], columns: Mapping[str, object], at: int
) -> tuple[str, ...]:
    """`shapes` and `columns` are those in force at the commit `at`."""
    if parts := max((shape.key_parts for shape in table.shapes), default=0):
        if table.keys:
            return table.keys[0][1]
        return _name_parts(name, table, declared, shapes, parts)
    sent = [key for first, key in reversed(table.keys) if first <= at] + [key for _, key in table.keys]
    stated = [declared.key] if declared else []
    known = {column for shape in table.shapes for column in shape.names} | set(columns)
    if known and (unknown := set(table.given_key) - known):
        raise BadInput(f"{name} has no column {min(unknown)}, so that cannot be its key. It has {', '.join(columns)}.")
    return next((key for key in (table.given_key, *sent, *stated) if key and set(key) <= set(columns)), ())


def _name_parts(
    name: str, table: TableFacts, declared: Declared | None, shapes: list[int], parts: int
) -> tuple[str, ...]:
    """A changefeed's key is a list of values. A part is the column that has always equalled it."""
    if table.given_key and len(table.given_key) != parts:
        raise BadInput(f"{name} has a key of {parts} parts, so it cannot be {', '.join(table.given_key)}.")
    wanted = table.given_key or (declared.key if declared and len(declared.key) == parts else ())
    families, carried = table.family_names(), {column for shape in shapes for column in table.shapes[shape].names}
    key: list[str] = []
    for part in range(parts):
        ranked = sorted(
            (
                wanted[part : part + 1] != (column,),
                column not in wanted,
                not (families[shape] == FIRST_FAMILY or str(families[shape]).startswith("fam_0_")),
                column.lower() != "id",
                not column.lower().endswith("id"),
                column,
            )
            for shape in shapes
            for matches in table.key_matches[shape][part : part + 1]
            for column in matches - set(key)
        )
        best = ranked[0][-1] if ranked else None
        out_of_sight = wanted and wanted[part] not in carried
        if out_of_sight and (table.given_key or best is None or (declared and best in declared.fields)):
            best = wanted[part]
        if table.given_key and best not in wanted:
            raise BadInput(f"{wanted[part]} is not part {part + 1} of the key that the messages of {name} carry.")
        key.append(best or key_part(part))
    return tuple(key)
