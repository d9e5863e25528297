"""A marketplace listing to allow or prohibit. The label follows from the rules in the prompt."""

from inferdyno.workloads.generators.grammar import Case, Writer

_RULES_SHARE = 0.6
_INGREDIENTS_ON_A_LABEL = 3


def listing_review(writer: Writer, characters: int) -> Case:
    rng = writer.rng
    category = writer.say("category")
    banned, *on_label = writer.several("ingredient", 1 + _INGREDIENTS_ON_A_LABEL)
    prohibited = rng.random() < 0.5
    if prohibited:
        on_label[rng.randrange(len(on_label))] = banned

    rules = [writer.sentence("rule", category=category, ingredient=banned)]
    room = characters * _RULES_SHARE
    while room > 0:
        other, ingredient = writer.say("category"), writer.say("ingredient")
        # Only the first rule may decide.
        if other != category or ingredient not in on_label:
            rules.append(writer.sentence("rule", category=other, ingredient=ingredient))
            length = len(f"{len(rules)}. {rules[-1]}\n")
            room, characters = room - length, characters - length
    rng.shuffle(rules)
    numbered = "\n".join(f"{number}. {rule}" for number, rule in enumerate(rules, 1))
    description = " ".join(writer.sentences("listing", characters * 2 // 3))
    small_print = " ".join(writer.sentences("small_print", characters // 3))
    prompt = (
        "Review this marketplace listing. Prohibit it if a rule bars one of its ingredients in its "
        f"category, and otherwise allow it.\n\nRules:\n{numbered}\n\n"
        f"Category: {category}\nDescription: {description}\n"
        f"Text scanned from the package: Ingredients: {', '.join(on_label)}. {small_print}\n\n"
        "Answer with one word, Allow or Prohibit."
    )
    return Case(prompt, "Prohibit" if prohibited else "Allow")
