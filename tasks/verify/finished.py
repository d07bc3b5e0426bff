"""The datasets that a verification of several has found equal so far, so that a kill does not cost those again."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress

from connectors.errors import LakehouseError
from connectors.logs import logger
from tasks.documents import Document, read_document, write_document
from tasks.landing_zone.log import folder_name
from tasks.onboarding.onboarding import Onboarding
from tasks.selection.selection import SelectedDataset
from tasks.verify.findings import Finding
from tasks.verify.folders import KEPT_SECONDS, ROUND, Folder


class _Kept(Document, frozen=True):
    finding: Finding
    selected: SelectedDataset


class FinishedDatasets:
    """Only a verification of the very same datasets goes on from them. They are dropped when one ends."""

    def __init__(self, onboarding: Onboarding, datasets: Sequence[str]) -> None:
        names = hashlib.sha256("\0".join(sorted(datasets)).encode()).hexdigest()[:16]
        self.folder = Folder(onboarding, ROUND + names)

    def recall(self, selected: SelectedDataset) -> Finding | None:
        with suppress(LakehouseError):
            kept = read_document(self.folder.store, folder_name(selected.name), _Kept)
            if kept and kept.selected == selected and kept.finding.time > time.time() - KEPT_SECONDS:
                logger.info(f"Resuming after {selected.source_name}, which was found equal.")
                return kept.finding.model_copy(update={"resumed_from": kept.finding.resumed_from or kept.finding.time})
        return None

    def note(self, selected: SelectedDataset, finding: Finding) -> None:
        """Any other result is sought again: it may have been mended, and its examples have keys."""
        if finding.result == "equal":
            with suppress(LakehouseError, OSError):
                self.folder.require_intact()
                write_document(self.folder.store, folder_name(selected.name), _Kept(finding=finding, selected=selected))
