"""Time sentence-transformers at each batch size, without model loading, and save its vectors.

It prints one line of JSON, with the seconds and the CPU seconds for each batch size.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer, models

encoder, pooling, texts_file, vectors_file, precision, *batch_sizes = sys.argv[1:]
texts = json.loads(Path(texts_file).read_bytes())
if pooling == "cls":
    bert = models.Transformer(encoder, max_seq_length=512)
    cls = models.Pooling(bert.auto_model.config.hidden_size, pooling_mode="cls")
    model = SentenceTransformer(modules=[bert, cls], device="cpu")
else:
    model = SentenceTransformer(encoder, device="cpu")
model.to(getattr(torch, precision))
model.encode(sorted(texts, key=len)[:8])
times = {}
for batch_size in batch_sizes:
    started, cpu_started = time.perf_counter(), time.process_time()
    vectors = model.encode(texts, batch_size=int(batch_size))
    times[batch_size] = time.perf_counter() - started, time.process_time() - cpu_started
np.save(vectors_file, vectors)
print(json.dumps(times))
