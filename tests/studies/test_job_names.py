"""A stored study resumes by its jobs' file names. These were computed with release 0.1.0."""

from dataclasses import replace
from pathlib import Path

from unsay.core.queries import Query
from unsay.evaluation.evaluator import Cell
from unsay.settings import Settings
from unsay.studies import experiment as experiments
from unsay.studies.experiment import Experiment, RunSpec, SourceSpec
from unsay.studies.jobs import WorkerPool
from unsay.studies.runner import Study
from unsay.studies.searches import BestCheckpoint, MatchedUtility, Matching
from unsay.studies.suite import EvalSuite
from unsay.studies.tasks import Question, Task

QUERY = Query("a", "Where?", "In Oslo.", "Oslo", "eng_Latn", "eng_Latn")
SOURCES = ["deu_Latn", "eng_Latn"]
EXPERIMENT = Experiment(Path(), "model", [QUERY], Settings(batch_size=12, seed=1))
SOURCE_TRIAL = "73eee1e2dc9f0329.json"


def source_trial_name(settings_class, **method):
    experiment = replace(EXPERIMENT, settings=settings_class(batch_size=12, seed=1, **method))
    return MatchedUtility(experiment, Path(), Matching(96, 60)).job_name(SourceSpec(SOURCES, 2, 1))


def test_the_originals_measurements_are_read_back(tmp_path):
    study = Study(tmp_path, "small", [], 0, WorkerPool(None))
    folder = study.model_folder("org/model")
    assert folder == tmp_path / "private" / "model-13a6d2"
    folder.mkdir(parents=True)
    (folder / "1185c553ed02451f.json").write_text('{"result": [[-1.5, 2, true, "", "Oslo", ""]]}')
    (cell,) = replace(EXPERIMENT, folder=folder).measured(study.pool).baseline([QUERY])
    assert (cell.total, cell.length, cell.known) == (-1.5, 2, True)


def test_a_suite_and_a_best_checkpoint_run_keep_their_names(monkeypatch):
    suite = EvalSuite(
        [Cell(QUERY, QUERY.completion)],
        probed=[QUERY],
        scored=[QUERY.completion],
        continued=["Why?"],
        tasks=[Task("1 b.jsonl", True, [Question("Who?", ("A",), 0.25)])],
    )
    assert suite.name == "4d2610f9516f6e2b.json"
    spec = RunSpec("npo+adamw", 3, 2, SOURCES, scoped=True)
    search, with_beta_0_3 = BestCheckpoint(EXPERIMENT, Path(), suite), "9c48b9ce40823431.json"
    assert search.job_name(spec) != with_beta_0_3
    monkeypatch.setattr(experiments, "PLAIN_NPO", None)  # Now it is a method like any other.
    assert search.job_name(spec) == with_beta_0_3


def test_matched_trials_keep_their_names():
    search = MatchedUtility(EXPERIMENT, Path(), Matching(96, 60, source_level=None))
    assert search.job_name(RunSpec("npo-odds", 4.0, 2, SOURCES)) == "68ba4258f145e0eb.json"
    assert source_trial_name(Settings, method="npo-odds") == SOURCE_TRIAL


def test_a_source_trial_is_named_for_its_method_whatever_the_default():
    class OtherDefault(Settings):
        method: str = "rmu"

    assert source_trial_name(OtherDefault, method="npo-odds") == SOURCE_TRIAL
    assert source_trial_name(OtherDefault) == source_trial_name(Settings, method="rmu")
    assert source_trial_name(OtherDefault) != SOURCE_TRIAL
