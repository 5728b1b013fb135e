"""Says how hard a text is to read, by the Automated Readability Index."""

import re


def preprocess(instance):
    text = instance.decode() if isinstance(instance, bytes) else instance.get("text", "")
    words = re.findall(r"\w+", text)
    if not words:
        raise ValueError('Send {"text": "..."} with at least one word in it.')
    sentences = max(1, len(re.findall(r"[.!?]+(?:\s|$)", text)))
    return {"letters": sum(map(len, words)), "words": len(words), "sentences": sentences}


def predict(instances):
    return [{**counts, "index": index_of(**counts)} for counts in instances]


def index_of(letters, words, sentences):
    return 4.71 * letters / words + 0.5 * words / sentences - 21.43


def postprocess(outputs):
    level = "easy" if outputs["index"] < 8 else "hard"
    return {"words": outputs["words"], "sentences": outputs["sentences"], "level": level}
