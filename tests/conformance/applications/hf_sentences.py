"""Finds the sentence that answers a question, with sentence-transformers and MiniLM.

pip install -r requirements/sentence_transformers.txt
anygpu run --cuda-as-ocl hf_sentences.py
python hf_sentences.py
"""

import observe
from sentence_transformers import SentenceTransformer, util

name = "sentence-transformers/all-MiniLM-L6-v2"
model = SentenceTransformer(name, device="cpu" if observe.cpu else None)
facts = ["Bread needs an hour in the oven.", "The card has four gigabytes.", "It rains."]
known = model.encode(facts, convert_to_tensor=True)
observe.result("embeddings", known)
observe.result("similarities", model.similarity(known, known))
for question in ("How long do I bake?", "How much memory is there?", "How is the weather today?"):
    (hits,) = util.semantic_search(model.encode(question, convert_to_tensor=True), known, top_k=1)
    observe.result(question, facts[hits[0]["corpus_id"]])
    observe.step()
