"""Random keys, clicks, failed saves and reloads, against a plain model of what should be stored."""

import random
from copy import deepcopy

import pytest
from playwright.sync_api import expect

from raypath.errors import SlideError
from raypath.store.review_log import Log, UnwritableError
from tests.review.driving import answers_of, drag, look, on_screen
from tests.review.outputs import RECIPE
from tests.support.studies import rows

STEPS = 500
PITCH_UM, SHIFT_UM, MPP = 800, 80, 1.94
PLACES = [(row, column) for row in (1, 2, 3) for column in (1, 2, 3, 4)]
LOST = (2, 2)


class Model:
    """`shown` is what the user has done, and `stored` what of that has reached the disk. Each is by view."""

    def __init__(self):
        cores = {place: {"detected": True, "shift": None, "control": False} for place in PLACES if place != LOST}
        self.shown = {"Cores": {}, "Grids": {name: {"cores": deepcopy(cores), "turn": ""} for name in "ab"}}
        self.stored = deepcopy(self.shown)
        self.past = {"Cores": [], "Grids": []}
        self.waiting = 0
        self.disk = "works"  # or `is full`, `answers too late` or `refuses`

    def act(self, view, change):
        if self.disk != "refuses":
            self.past[view].append(deepcopy(self.shown[view]))
            change(self.shown[view])
            self._save()

    def undo(self, view):
        if self.past[view]:
            self.shown[view] = self.past[view].pop()
            self._save()

    def mend(self):
        self.disk, self.waiting, self.stored = "works", 0, deepcopy(self.shown)

    def reload(self):
        self.shown, self.waiting, self.past = deepcopy(self.stored), 0, {"Cores": [], "Grids": []}

    def _save(self):
        if self.disk == "works" or (self.disk == "answers too late" and not self.waiting):
            self.stored = deepcopy(self.shown)
        self.waiting += self.disk != "works"

    def corrections(self):
        """As (slide, action, place, status or orientation, x in shifts from the place)."""
        found = set()
        for name, slide in self.stored["Grids"].items():
            if slide["turn"]:
                found.add((name, "orientation", None, slide["turn"], None))
            for place in PLACES:
                core = slide["cores"].get(place, {"detected": False})
                status = "control" if core.get("control") else ""
                if place != LOST and not core["detected"]:
                    found.add((name, "remove", place, "", None))
                if place in slide["cores"] and not core["detected"]:
                    found.add((name, "add", place, status, core["shift"]))
                if core["detected"] and core["shift"] is not None:
                    found.add((name, "move", place, "", core["shift"]))
                if core["detected"] and status:
                    found.add((name, "rename", place, status, None))
        return found


def corrections_in(folder):
    found, file = set(), folder / "review/corrections.csv"
    for row in rows(file) if file.exists() else ():
        place = (int(row["core"][1:3]), int(row["core"][4:])) if row["core"] else None
        shift = None
        if row["x"]:
            x, y = float(row["x"]) * MPP, float(row["y"]) * MPP
            place = (round(y / PITCH_UM), round(x / PITCH_UM))
            shift = round((x - place[1] * PITCH_UM) / SHIFT_UM)
        found.add((row["slide_id"], row["action"], place, row["status"] or row["orientation"], shift))
    return found


class User:
    """Learns from the page only which core or slide it shows."""

    def __init__(self, page, model, rng):
        self.page, self.model, self.rng, self.view = page, model, rng, "Cores"

    @property
    def subject(self):
        return self.page.get_by_role("heading", level=2).inner_text()

    def give_class(self):
        core, label = self.subject, self.rng.choice([*RECIPE.classes, "exclude"])
        self.model.act("Cores", lambda answers: answers.update({core: (label, answers.get(core, (None, ""))[1])}))
        if self.rng.random() < 0.5:
            self.page.keyboard.press("x" if label == "exclude" else str(RECIPE.classes.index(label) + 1))
        else:
            self.page.locator(".toolbar").get_by_role("button", name=label, exact=True).click()

    def accept(self):
        core = self.subject
        label, comment = self.model.shown["Cores"].get(core, (None, ""))
        self.model.act("Cores", lambda answers: answers.update({core: (label or predicted(core), comment)}))
        self.page.keyboard.press("Enter")

    def tap_twice(self):
        self.accept()
        self.page.keyboard.press("Enter")

    def comment(self):
        core, text = self.subject, "".join(self.rng.choices("u1xag", k=3))
        label, comment = self.model.shown["Cores"].get(core, (None, ""))
        self.page.keyboard.press("c")
        self.page.keyboard.press("End")
        self.page.keyboard.type(text)
        expect(self.page.get_by_role("status")).not_to_have_text("Saved")
        self.model.act("Cores", lambda answers: answers.update({core: (label, comment + text)}))
        if self.rng.random() < 0.5:
            self.page.keyboard.press("Enter")
        else:
            self.choose()

    def choose(self):
        self.page.get_by_role("listbox").get_by_role("option").nth(self.rng.randrange(2)).click()

    def step(self):
        self.page.keyboard.press(self.rng.choice(["ArrowLeft", "ArrowRight", "j"]))

    def undo(self):
        self.model.undo(self.view)
        self.page.keyboard.press("u")

    def edit_core(self):
        name, place = self.subject, self.rng.choice(PLACES)
        core = self.model.shown["Grids"][name]["cores"].get(place)
        shift = (core and core["shift"]) or 0
        centre = (place[1] * PITCH_UM + shift * SHIFT_UM, place[0] * PITCH_UM)
        how = self.rng.choice(["drag", "Delete", "c"]) if core else "add"
        after = {
            "add": lambda: {"detected": False, "shift": 0, "control": False},
            "drag": lambda: core | {"shift": 1 - shift},
            "c": lambda: core | {"control": not core["control"]},
            "Delete": lambda: None,
        }[how]()
        self.model.act("Grids", lambda slides: set_core(slides[name]["cores"], place, after))
        if how == "drag":
            drag(self.page, centre, (place[1] * PITCH_UM + after["shift"] * SHIFT_UM, centre[1]))
            return
        if how == "add":
            self.page.keyboard.press("a")
        self.page.mouse.click(*on_screen(self.page, *centre))
        if how != "add":
            self.page.keyboard.press(how)

    def orient(self):
        name = self.subject
        turn = self.rng.choice(sorted({"", "as-mapped", "transposed"} - {self.model.shown["Grids"][name]["turn"]}))
        self.model.act("Grids", lambda slides: slides[name].update(turn=turn))
        self.page.get_by_label("Orientation").select_option(turn)

    def switch_view(self):
        self.view = "Grids" if self.view == "Cores" else "Cores"
        self.page.get_by_role("button", name=self.view, exact=True).click()
        self.page.wait_for_selector("canvas[data-core]" if self.view == "Cores" else "canvas[data-slide]")

    def break_or_mend_disk(self):
        if self.model.disk == "works":
            self.model.disk = self.rng.choice(["is full", "answers too late"])
        else:
            self.model.mend()
            self.page.evaluate("dispatchEvent(new Event('online'))")

    def be_refused(self):
        if self.model.disk == "works":
            self.model.disk = "refuses"
            (self.give_class if self.view == "Cores" else self.edit_core)()
            self.page.locator(".notice", has_text="Not saved: ").get_by_role("button", name="Close").click()
            self.model.disk = "works"

    def reload(self):
        warnings = []

        def leave(dialog):
            warnings.append(dialog.type)
            dialog.accept()

        self.page.on("dialog", leave)
        self.page.reload()
        self.page.remove_listener("dialog", leave)
        assert warnings == (["beforeunload"] if self.model.waiting else [])
        self.model.reload()
        look(self.page)
        self.page.locator("header strong").click()  # a browser warns only on a page that the user has touched


def predicted(core_id):
    return RECIPE.classes[int(core_id[3:5]) - 1]


def set_core(cores, place, core):
    cores.pop(place, None)
    cores.update({place: core} if core else {})


ANYWHERE = {"undo": 6, "step": 2, "choose": 1, "switch_view": 2, "break_or_mend_disk": 3, "be_refused": 1, "reload": 1}
WEIGHTS = {
    "Cores": ANYWHERE | {"give_class": 6, "accept": 2, "tap_twice": 2, "comment": 4},
    "Grids": ANYWHERE | {"edit_core": 12, "orient": 2},
}


@pytest.mark.parametrize("setting", ["chromium"], indirect=True)
def test_what_is_stored_is_what_the_user_did(two_slides, visit, monkeypatch):
    model, rng, append = Model(), random.Random(15), Log.append

    def failing_append(log, *line):
        disk = model.disk
        if disk == "refuses":
            raise SlideError("Refused.")
        if disk != "is full":
            append(log, *line)
        if disk != "works":
            raise UnwritableError("The disk fails.")

    monkeypatch.setattr(Log, "append", failing_append)
    page = visit(two_slides)
    user, done = User(page, model, rng), []
    for _ in range(STEPS):
        look(page)
        done += rng.choices(list(WEIGHTS[user.view]), WEIGHTS[user.view].values())
        getattr(user, done[-1])()
        if model.waiting:
            expect(page.get_by_role("status"), str(done[-20:])).to_have_text("Not saved")
        else:
            page.wait_for_selector("#status:not(.bad):is(:empty, :text-is('Saved'))", state="attached")
        assert answers_of(two_slides) == model.stored["Cores"], done[-20:]
        if not model.waiting and model.disk == "works":  # else the file may be behind the log
            assert corrections_in(two_slides) == model.corrections(), done[-20:]
    assert set(done) == WEIGHTS["Cores"].keys() | WEIGHTS["Grids"].keys()
