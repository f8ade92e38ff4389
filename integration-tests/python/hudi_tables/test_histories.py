"""Seeded histories of writes, cleaning and clustering, held against a model of the rows.

HUDI_SEEDS, as in `0..100`, and HUDI_STEPS run more of them.
"""

import os
import random
from collections import Counter

import pytest

from harness.hudi_writer import LAYOUTS, HudiWriter

SEEDS = range(*map(int, os.environ.get("HUDI_SEEDS", "0..3").split("..")))
STEPS = int(os.environ.get("HUDI_STEPS", "10"))


class History:
    def __init__(self, table, judge, seed):
        self.table, self.judge = table, judge
        self.random = random.Random(seed)
        self.writer = HudiWriter(table, [6, 8, 9][seed % 3], self.random.choice([*LAYOUTS]))
        self.failed = []
        self.writer.fill(commits=2)

    def some_keys(self):
        return self.random.sample(sorted(self.writer.model), len(self.writer.model) // 4)

    def insert(self):
        parts = self.random.choices("ab", k=self.random.randint(1, 4))
        self.writer.commit(self.writer.insert(parts, self.random.randint(1, 6)))

    def upsert(self):
        self.writer.commit(self.writer.upsert(*self.some_keys()))

    def delete(self):
        self.writer.commit(self.writer.delete(*self.some_keys()))

    def overwrite(self):
        self.writer.commit(self.writer.overwrite(self.random.choice("ab")))

    def fail(self):
        write = self.writer.upsert(self.random.choice(sorted(self.writer.model)))
        self.failed.append(self.writer.store(self.writer.begin(write)))

    def add_column(self):
        self.writer.columns = [*dict.fromkeys([*self.writer.columns, "added"])]
        self.insert()

    def archive(self):
        while self.failed:
            self.writer.roll_back(self.failed.pop())
        self.insert()
        self.writer.archive()

    def cluster(self):
        self.writer.commit(self.writer.insert("aa"))
        order = self.random.choice([[], [], ["--sort-by", "amount desc"]])
        busy = {file.group for write in self.failed for file in write.files}

        self.judge.compact(self.table, *order, times=2)

        free = Counter(file.partition for file in self.table.live() if file.group not in busy)
        assert set(free.values()) == {1}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_history(table, judge, seed):
    history = History(table, judge, seed)
    kinds = ["insert", "upsert", "delete", "overwrite", "fail", "add_column", "archive", "cluster"]
    steps = history.random.choices(kinds, [2, 3, 2, 1, 1, 1, 1, 2], k=STEPS)

    for step in [*steps, "cluster", "upsert"]:
        print(step)
        getattr(history, step)()
        assert table.rows() == history.writer.rows()
