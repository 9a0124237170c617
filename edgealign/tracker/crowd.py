"""The tracks of one stream, from frame to frame: who is still here, who is hidden, and who is new."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from edgealign.aligner import Aligner
from edgealign.face import Face
from edgealign.fit import Fit
from edgealign.picture import check_image
from edgealign.tracker import identities
from edgealign.tracker.belief import ENOUGH, GRAVE, Belief
from edgealign.tracker.choice import RIVALS, Choice
from edgealign.tracker.fitting import QUALITY_TO_KEEP, QUALITY_TO_START, Fitter
from edgealign.tracker.gate import Glance, was_in_view
from edgealign.tracker.search import COMPANY, EMPTY, MISSING, Find, Search
from edgealign.tracker.track import Seen, Track

MEMORY_S = 1.0
# A face is remembered for longer if it is turned away, or behind another. If that other is not reported,
# the wait is shorter, since the caller gets neither.
TURNED_AGEING, COVERED_AGEING, UNREPORTED_COVER_AGEING = 0.1, 0.25, 0.5
EAGER_S = 0.2  # for so long a hidden face's place is tried in every frame, and later with each search
REVIEW_FRAMES, REVIEW_S = 8, 0.5
SPARE_CANDIDATES = 4  # squares that may turn out to be no face, in one search

Sighting = tuple[Fit, float]  # with the detector's score


class Crowd:
    """It follows more faces than are reported: rivals for a place, and those that were dropped."""

    def __init__(self, aligner: Aligner, min_confidence: float, choice: Choice) -> None:
        self._fitter, self._search, self._choice = Fitter(aligner, min_confidence), Search(aligner), choice
        self._mean_shape = aligner.mean_shape
        self._visible: list[Track] = []
        self._hidden: list[Track] = []
        self.is_settled = False  # whether `choose` would change nothing
        self._searching = True
        self._earlier: Glance | None = None  # a recent frame, to tell a cut by
        self._frames, self._elapsed_s = 0, 0.0  # since the last review

    @property
    def tracks(self) -> list[Track]:
        return self._visible + self._hidden

    def find(self, frame: np.ndarray, elapsed_s: float) -> Seen:
        """The fit of each track that shows in this frame. The caller must advance those tracks."""
        seen: Seen = {}
        doubtful: dict[Track, tuple[Fit, bool]] = {}
        for track in self._visible:
            fit, steady, at_once = self._fitter.follow(frame, track, elapsed_s)
            if at_once:
                seen[track] = fit
            else:
                doubtful[track] = fit, steady
        if self._searching or doubtful or not self.is_settled:
            self._choice.frame_size = check_image(frame).shape[1::-1]
        if doubtful or self._hidden or (len(seen) > 1 and identities.sharing_a_face(seen)):
            seen = self._settle(frame, seen, doubtful, elapsed_s)
        elif self._searching and (finds := self._finds(frame, seen, elapsed_s)):
            self._admit(frame, self._faces_at(frame, finds, seen, elapsed_s), seen, elapsed_s)
        if seen:
            self._frames += 1
            self._elapsed_s += elapsed_s
            if self._frames >= REVIEW_FRAMES or self._elapsed_s >= REVIEW_S:
                self._review(frame, seen)
        return seen

    def choose(self, elapsed_s: float, face: Callable[[Track], Face]) -> None:
        """Hand out the places, and stop following the faces that there is no more reason to follow."""
        choice, tracks = self._choice, self.tracks
        had_places = [track for track in tracks if track.has_place]
        waiting = choice.assign(self._visible, self._hidden, elapsed_s, face)
        if any(not track.has_place for track in had_places):
            self._search.wake()
        wants_more = choice.wants_more(tracks)
        if wants_more or any(track.has_place for track in self._hidden):
            spare = waiting[RIVALS:]
        else:
            spare = [track for track in tracks if track.id is None and not track.has_place]
        if spare:
            self._forget(spare)
        if wants_more and not self._searching:
            self._search.wake()
        self._searching = wants_more
        self.is_settled = choice.is_plain and all(t.has_place or t.dropped for t in self._visible)

    def drop(self, track_id: int) -> None:
        for track in self.tracks:
            if track.id == track_id and not track.dropped:
                track.dropped, track.has_place = True, False
                self._search.wake()
                self.is_settled, self._searching = False, True

    def _settle(
        self, frame: np.ndarray, steady: Seen, doubtful: dict[Track, tuple[Fit, bool]], elapsed_s: float
    ) -> Seen:
        """Decide whose each face is, look for the missing and the new, and forget the long gone."""
        self.is_settled = False
        self._forget([t for t in self._hidden if t.hidden_s + self._ageing(t, steady) * elapsed_s > MEMORY_S])
        found, worsened = dict(steady), []
        for track, (fit, is_steady) in doubtful.items():
            if is_steady:
                found[track] = fit
            elif self._fitter.is_face(fit, QUALITY_TO_KEEP):
                worsened.append(fit)  # half covered, or half missed: the detector may know better
        contested = identities.sharing_a_face(found)
        for track in contested:
            track.anchor = None  # it may be given another face
        seen = {track: fit for track, fit in steady.items() if track not in contested}
        self._claim(frame, [fit for track, fit in found.items() if track not in seen], seen, elapsed_s)

        if any(track not in seen for track in self._visible):
            self._search.wake()
        finds = self._finds(frame, seen, elapsed_s) if self._searching or self._missing(seen) else None
        sightings = self._faces_at(frame, finds or [], seen, elapsed_s)
        self._claim(frame, [fit for fit, _ in sightings] + worsened, seen, elapsed_s)
        for track in self._hidden:
            is_eager = track.hidden_s < EAGER_S and not track.turned_away
            if track not in seen and (is_eager or finds is not None):
                self._try_its_place(frame, track, seen, elapsed_s)

        missing, just_lost = self._missing(seen), [track for track in self._visible if track not in seen]
        self._visible = [track for track in self.tracks if track in seen]
        self._hidden = missing[: len(self._visible) + self._choice.room([])]
        if newcomers := self._admit(frame, sightings, seen, elapsed_s):
            cut_away = just_lost if just_lost and self._is_cut(frame, newcomers, just_lost) else []
            for track in missing:  # one that a newcomer has replaced cannot be waited for
                if track in cut_away or identities.is_replaced(track, newcomers):
                    track.has_place = False
        heads = [square for square, _ in finds or [] if not identities.is_taken(square, seen.values())]
        for track in missing:
            if finds is not None and self._search.covered(track.fit.square):
                track.note_heads(heads)
            track.coast(elapsed_s, self._ageing(track, seen))
        return seen

    def _try_its_place(self, frame: np.ndarray, track: Track, seen: Seen, elapsed_s: float) -> None:
        """A hidden face that shows again rolled or turned may escape the detector."""
        square = track.expected(elapsed_s)
        if not identities.is_taken(square, seen.values()):
            fit, _ = self._fitter.from_square(frame, square)
            if self._fitter.is_face(fit, QUALITY_TO_START):
                self._claim(frame, [fit], seen, elapsed_s)

    def _ageing(self, track: Track, seen: Seen) -> float:
        if track.turned_away:
            return TURNED_AGEING
        covers = identities.covering(track.expected(0), seen)
        if any(other.has_place for other in covers):
            return COVERED_AGEING
        return UNREPORTED_COVER_AGEING if covers else 1.0

    def _missing(self, seen: Seen) -> list[Track]:
        return [track for track in self.tracks if track not in seen]

    def _forget(self, tracks: list[Track]) -> None:
        self._visible = [track for track in self._visible if track not in tracks]
        self._hidden = [track for track in self._hidden if track not in tracks]
        if any(track.has_place for track in tracks):
            self._search.wake()
            self.is_settled, self._searching = False, True

    def _claim(self, frame: np.ndarray, fits: list[Fit], seen: Seen, elapsed_s: float) -> None:
        """Add to `seen` the missing tracks that `fits` belong to."""
        if fits:
            free = [
                fit for fit in identities.distinct(fits) if not identities.is_taken(fit.square, seen.values())
            ]
            seen.update(identities.assign(self._missing(seen), free, frame, elapsed_s))

    def _finds(self, frame: np.ndarray, seen: Seen, elapsed_s: float) -> list[Find] | None:
        """What the detector finds, if a search is due."""
        pace = MISSING if self._hidden else COMPANY if seen else EMPTY
        return self._search.finds(frame, elapsed_s, pace, [fit.square for fit in seen.values()])

    def _faces_at(self, frame: np.ndarray, finds: list[Find], seen: Seen, elapsed_s: float) -> list[Sighting]:
        """The faces not yet in `seen`: first those that could be a missing face, then the most wanted."""
        choice, missing, fits = self._choice, self._missing(seen), list(seen.values())
        ranked = []
        for find in finds:
            is_near = any(identities.in_reach(track, find.square, elapsed_s) for track in missing)
            if is_near or choice.may_hold(find.square):
                ranked.append((not is_near, -choice.rank(find.square), find))
        untaken = (find for *_, find in sorted(ranked) if not identities.is_taken(find.square, fits))
        room, sightings = max(choice.room(list(seen)), len(missing)), []
        for square, score in itertools.islice(untaken, room + SPARE_CANDIDATES):
            fit, _ = self._fitter.from_square(frame, square)
            if self._fitter.is_face(fit, QUALITY_TO_START) and not identities.is_taken(fit.square, fits):
                fits.append(fit)
                sightings.append((fit, score))
                if len(sightings) >= room:
                    break
        return sightings

    def _admit(
        self, frame: np.ndarray, sightings: list[Sighting], seen: Seen, elapsed_s: float
    ) -> list[Track]:
        """Start tracks on the new faces. A doubtful one must also move while all else stands still."""
        newcomers = []
        for fit, score in sightings:
            is_wanted = self._choice.is_inside(fit.points)
            if is_wanted and identities.is_newcomer(fit, seen, self._hidden, elapsed_s):
                doubt = self._fitter.doubt(fit, score)
                stirred = self._search.gate.stirs(fit.square) and not identities.covering(fit.square, seen)
                if doubt <= (GRAVE if stirred else ENOUGH):
                    newcomers.append(Track(fit, Belief(fit.square, doubt, stirred), frame, self._mean_shape))
                    seen[newcomers[-1]] = fit
        if newcomers:
            self._visible += newcomers
            self._earlier = self._earlier if self._hidden else self._search.glance(frame)
            self.is_settled = False
        return newcomers

    def _is_cut(self, frame: np.ndarray, newcomers: list[Track], lost: list[Track]) -> bool:
        """Whether faces came from nowhere in the very frame in which others vanished, as nobody can."""
        now, earlier, gone = self._search.glance(frame), self._earlier, [track.fit.square for track in lost]
        if now is None or earlier is None:
            return False
        return not any(was_in_view(track.fit.square, now, earlier, gone) for track in newcomers)

    def _review(self, frame: np.ndarray, seen: Seen) -> None:
        """What is too costly for every frame: note how the faces look, and whether they still are faces."""
        elapsed_s, self._frames, self._elapsed_s = self._elapsed_s, 0, 0.0
        self._earlier, self.is_settled = self._search.glance(frame), False
        for track, fit in list(seen.items()):
            track.appearance.note(frame, fit)
            doubt = functools.partial(self._fitter.doubt, fit)
            score = functools.partial(self._search.score_at, frame, fit.square)
            track.belief.review(fit.square, elapsed_s, doubt, score)
            if track.belief.disproven:
                del seen[track]
                self._forget([track])
