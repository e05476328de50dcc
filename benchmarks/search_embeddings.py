"""Real sentence embeddings for the search benchmark: all-MiniLM-L6-v2 on clothing reviews."""

from pathlib import Path

import numpy as np
import pandas as pd
from public_tables import remembered

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX form of sentence-transformers/all-MiniLM-L6-v2
REVIEWS = Path("..", "varied", "womens_clothing_reviews.csv.gz")  # from the folder of tables
SENTENCES, WIDTH = 20_000, 384
MAX_TOKENS, BATCH = 32, 64


def review_embeddings(folder: Path) -> np.ndarray:
    """A row for each review's first sentence, without repeats."""
    reviews = pd.read_csv(folder / REVIEWS)["Review Text"].dropna()
    sentences = reviews.str.extract(r"(\w[^.!?]*)", expand=False).str.lower().str.strip()
    return embed(sentences.dropna().drop_duplicates().tolist()[:SENTENCES]).astype(float)


@remembered
def embed(texts: list[str]) -> np.ndarray:
    """Mean-pooled token vectors of length 1, as sentence-transformers gives them."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession, SessionOptions
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
    encode = tokenizer.compile().encode
    options = SessionOptions()
    options.intra_op_num_threads = 1
    model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    tokens = [encode(text).ids for text in texts]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(texts), WIDTH), np.float32)
    for length in np.unique(lengths):  # Texts of one length need no padding.
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, -(-len(alike) // BATCH)):
            ids = np.array([tokens[text] for text in batch])
            inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
            vectors[batch] = model.run(None, inputs)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
