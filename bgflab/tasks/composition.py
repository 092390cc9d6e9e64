"""Two-hop composition of memorised facts: the task of the BGF paper's appendix R1, as we infer it."""

import functools
from dataclasses import dataclass

import numpy as np

from bgflab.tasks.base import Task, Tokens

RELATIONS_PER_ENTITY = 20
OOD_SHARE = 0.05
_NO_FACT = -1


@dataclass(frozen=True)
class _World:
    tails: Tokens
    """By head and relation."""
    splits: dict[str, Tokens]


@functools.cache
def _world(entities: int, relations: int, two_hops_per_fact: int) -> _World:
    """The same facts for every run."""
    rng = np.random.default_rng(0)
    owned = rng.random((entities, relations)).argsort(axis=1)[:, :RELATIONS_PER_ENTITY]
    heads = np.arange(entities).repeat(RELATIONS_PER_ENTITY)
    tails = np.full((entities, relations), _NO_FACT)
    tails[heads, owned.ravel()] = rng.integers(entities, size=len(heads))
    is_marked = np.zeros(tails.shape, dtype=bool)
    marked = rng.choice(len(heads), round(OOD_SHARE * len(heads)), replace=False)
    is_marked[heads[marked], owned.ravel()[marked]] = True
    one_hop = np.stack([heads, entities + owned.ravel(), np.full_like(heads, entities + relations)], axis=1)

    head, first = heads.repeat(RELATIONS_PER_ENTITY), owned.ravel().repeat(RELATIONS_PER_ENTITY)
    second = owned[tails[heads, owned.ravel()]].ravel()
    marks = is_marked[head, first].astype(int) + is_marked[tails[head, first], second]
    two_hop = np.stack([head, entities + first, entities + second], axis=1)
    trained = two_hops_per_fact * (len(heads) - len(marked))
    seen, unseen = np.split(rng.permutation(two_hop[marks == 0]), [trained])
    splits = {"one_hop": one_hop, "trained": seen, "held_out": unseen, "ood": two_hop[marks == 2]}
    return _World(tails, splits | {"training": np.concatenate([one_hop, seen])})


class Composition(Task):
    """Inputs are (head, relation, relation), or (head, relation, padding), whatever length is asked for.

    Training sees every one-hop fact and some two-hop ones. Sampling gives the other two-hop facts, except
    those that use a marked fact: "ood" holds the ones made of two marked facts.
    """

    name = "composition"
    entities, relations, two_hops_per_fact = 2_000, 200, 12
    input_size, output_size = entities + relations + 1, entities
    symbols = ""
    split = "held_out"

    @property
    def padding(self) -> int:
        return self.input_size - 1

    @property
    def world(self) -> _World:
        return _world(self.entities, self.relations, self.two_hops_per_fact)

    def only(self, split: str) -> "Composition":
        """The same task, drawing from "training", "one_hop", "trained", "held_out" or "ood"."""
        part = type(self)()
        part.split = split
        return part

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        return rng.choice(self.world.splits[self.split], batch_size)

    def answer(self, inputs: Tokens) -> Tokens:
        head, first, second = inputs.T
        bridge = self.world.tails[head, first - self.entities]
        is_one_hop = second == self.padding
        tail = self.world.tails[bridge, np.where(is_one_hop, 0, second - self.entities)]
        return np.where(is_one_hop | (bridge == _NO_FACT), bridge, tail)[:, None]

    def _check(self, inputs: Tokens) -> None:
        rule = "a question is an entity, a relation, and a relation or padding"
        self._require(inputs.shape[1] == 3, inputs, rule)
        is_in_order = ((inputs >= self.entities) == [False, True, True]).all(axis=1)
        self._require(is_in_order & (inputs[:, 1] != self.padding), inputs, rule)
        self._require(self.answer(inputs)[:, 0] != _NO_FACT, inputs, "there is no such fact")


class SmallComposition(Composition):
    name = "composition_small"
    entities, relations, two_hops_per_fact = 50, 20, 7
    input_size, output_size = entities + relations + 1, entities
