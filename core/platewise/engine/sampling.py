"""The fixed sample of a plate on which the intensity scale and the steps are fitted.

The sample is the start of an ordering of all sites that depends only on their names, so it is the same for
any ``--wells`` and any number of workers. A stored fit is reused while the sites of its sample are unchanged.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from .._utils.hashing import hash_json
from ..errors import InputError
from ..execution.pool import Pool
from ..execution.tasks import Failure, Task
from ..plates import Site
from ..results.records import SampleRecord
from .frames import MissingChannels
from .plan import Plan

CANDIDATES_PER_SAMPLE = 4
"""Limits the search for usable frames on a plate where most frames are missing."""


def hash_site(site: Site, time_index: int = 0) -> str:
    """Return the sort key of a frame in a sample."""
    return hash_json([site.well, site.number, *([time_index] if time_index else [])])


@dataclass(frozen=True)
class Sampler:
    """Surveys the sample of one plate."""

    plan: Plan
    pool: Pool

    def is_sample_current(self, record: SampleRecord, sample_size: int) -> bool:
        """Return whether a new survey would read the same frames, with the same content."""
        stored = record["sample"]
        current = [self._describe_frame(*frame) for frame in self._list_candidates(sample_size)]
        is_same = stored == (current[: len(stored)] if record["usable"] == sample_size else current)
        return is_same and not record["failed"]

    def _list_candidates(
        self, sample_size: int, wells: Collection[str] | None = None
    ) -> list[tuple[Site, int]]:
        frames = [frame for frame in self._sample_order if wells is None or frame[0].well in wells]
        return frames[: sample_size * CANDIDATES_PER_SAMPLE]

    @cached_property
    def _sample_order(self) -> list[tuple[Site, int]]:
        """Each site with one of its time indices, in a pseudorandom order."""
        sites = {int(hash_site(site), 16): site for site in self.plan.sites}
        return [(site, rank % site.times) for rank, site in sorted(sites.items())]

    def _describe_frame(self, site: Site, time_index: int) -> list[str | int]:
        return [site.well, site.number, time_index, self.plan.fingerprints[site.well, site.number]]

    def survey_sample[Job, Survey](
        self,
        function: Callable[[Job, Site, int], Survey | MissingChannels],
        job: Job,
        sample_size: int,
        wells: Collection[str] | None = None,
    ) -> tuple[list[Survey], SampleRecord]:
        """Return the surveys of the first `sample_size` usable frames, and a record of all frames tried."""
        candidates, load_job = self._list_candidates(sample_size, wells), self.pool.share_job(job)
        surveys: list[Survey] = []
        failures: list[Failure] = []
        tried_count = 0
        while batch := candidates[tried_count : tried_count + sample_size - len(surveys)]:
            tried_count += len(batch)
            for result in self.pool.map_tasks([Task(function, load_job, frame) for frame in batch]):
                if isinstance(result, Failure):
                    failures.append(result)
                elif not isinstance(result, MissingChannels):
                    surveys.append(result)
        if failures and not surveys:
            raise InputError(f"{self.plan.plate.location}: every sampled site failed. {failures[0].cause}")
        return surveys, {
            "plate": self.plan.plate.id,
            "sample": [self._describe_frame(*frame) for frame in candidates[:tried_count]],
            "usable": len(surveys),
            "failed": len(failures),
        }
