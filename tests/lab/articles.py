"""A few articles of our own, in the format of MLPerf's preprocessed CNN/DailyMail."""

import json

_INSTRUCTION = {"llama": "Sum this up.\n\n{input}\n\nIn short:"}


def summary(number):
    return f"Ferry {number} left the café at dawn .\nIts crew counted {number} seals ."


def article(number):
    return {
        "instruction": _INSTRUCTION,
        "input": f"{number} seals were seen from the café. " + "The sea was {calm}. " * 10,
        "tok_input": [number, *range(1000, 1040 + number % 7)],
        "output": summary(number),
    }


def save(path, count=12):
    articles = [article(each) for each in range(count)]
    path.write_text(json.dumps(articles, indent=4, ensure_ascii=False), encoding="utf-8")
    return path
