"""The usual names of each field's column."""

from collections.abc import Collection, Iterable
from functools import cache

from stratagem.data.fields.columns import folded
from stratagem.data.options import Options

# Best first. Names joined by = rank equally: if several are present, they have to agree.
CHAT = "messages conversations conversation"
QUESTION = f"""question.stem question=problem=question_text=problem_text=problem_statement
    sent1 instruction prompt {CHAT} query input
    questions problems exercise task q text"""
# Texts to classify. These names are too common to mean a question without a label beside them.
TEXT = """sentence=message=utterance=review=ticket=tweet=comment=email=sms=complaint=feedback=post
    review_text=comment_text=tweet_text=ticket_text=message_text=input_text=customer_message
    document=article=abstract=content=body=description=request headline=title"""
CLASS = """labels=class=intent=sentiment=queue=emotion=polarity=classification=class_name
    category=topic=tag=department=team=genre"""
ANSWER = """final_answer reward_model.ground_truth
    answer=ground_truth=gold=gold_answer=correct_answer=expected_answer=reference_answer=target
    answers ans answer_text gt gt_answer expected expected_output answer_key result
    label_text=label_name label"""
ALIASES = """answer_aliases aliases accepted_answers acceptable_answers alternative_answers
    alternate_answers"""
OPTION_LABEL = """answer_idx answer_key answer_letter answer_label correct_option correct_choice
    answer_index correct_index gold_index correct cop"""
REPLY = "output response completion reply assistant"
THOUGHT = "reasoning_content reasoning thinking thought chain_of_thought complex_cot cot"
RATIONALE = f"rationale explanation {THOUGHT} reason cot_content exp"
SOLUTION = f"""solution worked_solution detailed_solution canonical_solution {REPLY} {RATIONALE}
    reference"""
CHOICES = "choices=options=answer_choices=answer_options=question.choices"
IMAGES = "decoded_image images image image_path image_file img"
ID = """id unique_id uid uuid question_id problem_id task_id pid qid record_id
    idx realidx sample_index index extra_info.index"""
CONTEXT = "body context passage"
ASKING = "question problem prompt instruction exercise task q questions problems"
METADATA = "category topic tag genre kind split source date url"


def names_question(names: Collection[object], options: Options) -> bool:
    """Whether any of these column names is one for the question."""
    if options.question:
        return any_named(names, " ".join(map(_outer, options.question)))
    return any_named(names, QUESTION) or (any_named(names, TEXT) and names_answer(names, options))


def names_answer(names: Iterable[object], options: Options) -> bool:
    usual = f"{ANSWER} {OPTION_LABEL} {SOLUTION} {CLASS} a"
    return any_named(names, " ".join(map(_outer, options.answer or ())) or usual)


def is_id_column(name: str, options: Options) -> bool:
    """Whether a column holds an id, and is not mapped to a field of the problem."""
    roles = (options.question, options.answer, options.choices, options.solution, options.images)
    mapped = {folded(column) for columns in roles for column in columns or ()}
    return folded(name) in {folded(each) for each in (*ID.split(), *(options.id or ()))} - mapped


def _outer(name: str) -> str:
    """Fold a column name, and its part before any dot. A header may hold either."""
    return f"{folded(name)} {folded(name.partition('.')[0])}"


def any_named(names: Iterable[object], wanted: str) -> bool:
    return not _folded_names(wanted).isdisjoint(folded(name) for name in names if name)


@cache
def _folded_names(ranks: str) -> frozenset[str]:
    return frozenset(" ".join(map(_outer, ranks.replace("=", " ").split())).split())
