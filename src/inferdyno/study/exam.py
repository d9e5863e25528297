"""One deployment's part in the quality gate: what is still to ask, and the asking."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from inferdyno.measuring.messages import Samples
from inferdyno.measuring.session import Session
from inferdyno.quality.paper import OVERRULED_FIELDS, Paper
from inferdyno.quality.scoring import read_answers
from inferdyno.quality.verdict import REFUSALS
from inferdyno.records import AnswersRecord, Manifest, Sample
from inferdyno.spec import Cell, Load, Shape, Study
from inferdyno.store.files import AppendedFile, decode_samples
from inferdyno.store.folder import RunFolder
from inferdyno.study.ledger import DYING_S
from inferdyno.study.progress import Lane
from inferdyno.study.resume import identity_of
from inferdyno.workloads.series import Prompt


@dataclass
class _Round:
    task: str
    paper: Paper
    # 1 where the baseline is asked a second time, to see how far it drifts from itself.
    repeat: int
    prompts: list[Prompt]


class Exam:
    def __init__(
        self,
        study: Study,
        name: str,
        papers: dict[str, Paper],
        folder: RunFolder,
        manifest: Manifest,
    ) -> None:
        self._name, self._folder, self._manifest = name, folder, manifest
        self._record, self._study = manifest.deployments[name], study
        self._rounds: dict[str, _Round] = {}
        # As cells, by which progress is told.
        self.pending: dict[str, Cell] = {}
        self.reused = 0
        if study.quality is None:
            return
        stored = [read_answers(folder.path, self._record.answers, repeat) for repeat in (0, 1)]
        for task, paper in papers.items():
            twice = paper.marker is None and name == study.quality.baseline
            for repeat in range(1 + twice):
                left = [p for p in paper.prompts if not _is_final(stored[repeat].get(p.hash))]
                self.reused += len(paper.prompts) - len(left)
                if left:
                    label = f"asking {task}" + " again" * repeat
                    # In another order, so that each prompt is batched with other ones.
                    self._rounds[label] = _Round(task, paper, repeat, left[:: -1 if repeat else 1])
                    self.pending[label] = _as_cell(label, left, study.quality.concurrency)

    def is_open(self, task: str) -> bool:
        return any(self._rounds[label].task == task for label in list(self.pending))

    def sit(self, session: Session, lane: Lane, check_alive: Callable[[float], None]) -> None:
        if self.reused and self.pending:
            lane.notify(f"{self.reused:,} answers that are stored in this folder are used again")
        for label, cell in list(self.pending.items()):
            self._ask(self._rounds[label], cell, session, lane)
            check_alive(DYING_S if lane.failed else 0)
            lane.end_cell()
            del self.pending[label]

    def _ask(self, round_: _Round, cell: Cell, session: Session, lane: Lane) -> None:
        questioner = session.questioner(cell.shape.api, without=OVERRULED_FIELDS)
        prompts = (
            round_.prompts if round_.paper.marker else questioner.with_logprobs(round_.prompts)
        )
        lane.measuring(cell, cell.workload)
        stem = self._folder.new_stem(f"{self._name} {round_.task}")
        with self._folder.create(f"answers/{stem}.jsonl") as file:
            self._record.answers.append(
                AnswersRecord(
                    file=file.record,
                    repeat=round_.repeat,
                    identity=identity_of(self._study.deployments[self._name]),
                    launch=len(self._record.launches) - 1,
                )
            )
            self._folder.save(self._manifest)
            # Refusals in a row stop the client too, and say nothing of the prompts after them.
            while prompts:
                final: dict[str, bool] = {}
                store = partial(_store, file, lane, final)
                questioner.ask(prompts, cell.load.concurrency or 1, store)
                prompts = [p for p in prompts if p.hash not in final] if any(final.values()) else []


def _store(file: AppendedFile, lane: Lane, final: dict[str, bool], batch: Samples) -> None:
    file.append(batch.lines)
    lane.finished_requests(batch.count, batch.failed)
    final |= {each.prompt_hash: _is_final(each) for each in decode_samples(batch.lines)}


def _is_final(answer: Sample | None) -> bool:
    return answer is not None and answer.error in (None, *REFUSALS)


def _as_cell(label: str, prompts: list[Prompt], concurrency: int) -> Cell:
    load = Load(concurrency=concurrency, requests=len(prompts))
    return Cell(workload=label, shape=Shape(api=prompts[0].api), cache="cold", load=load)
