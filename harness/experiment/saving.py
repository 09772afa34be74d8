"""Writing the folder of a study that `run` or `report` has gathered."""

from dataclasses import replace

from harness.contracts import Proxy
from harness.evaluate.store import Store
from harness.experiment import learnt
from harness.experiment.study import gather_evidence
from harness.plan.folder import Folder
from harness.plan.model import Plan
from harness.render.document import write_csv
from harness.reporting.result import Result, publish


def save_study(folder: Folder, plan: Plan, store: Store, proxies: dict[str, Proxy]) -> Result:
    """Replace the folder's plan, tables and reports together."""
    with folder.replacing() as stage:
        plan.save(folder.path, store.path, stage)
        evidence = gather_evidence(plan, store, proxies, stage)
        if len(rows := learnt.rows(plan, store, evidence)):
            write_csv(rows, stage / "learnt.csv")
        result = publish(evidence, stage, closing=list(learnt.blocks(rows)))
    return replace(result, out=folder.path)
