"""Writes the stored results into performance.md, between its markers, and draws performance.svg."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import chart
import results
from language_rows import CPU_MEAN_FLOORS, LANGUAGE_TABLES, LanguageRow
from model_rows import FIRST_ANSWER_LIMIT, MODEL_GROUPS, Group
from results import OURS, Result
from rows import SWEEPS, TABLES, Row, with_variants
from server_rows import CURVES, SERVER_GROUPS, ServerGroup

TITLES = {"cpu": "CPU", "avx2": "CPU, held to AVX2", "cuda": "GPU"}
# These rows time the host, and no kernel.
LEFT_OUT_OF_MEAN = ("dispatch", "fuse-first-call")


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def target(value: float | None, row: Row) -> str:
    return "none" if value is None else f"{value:g}" + " (mean)" * row.pooled


def figure(ratio: float | None, floor: float | None) -> str:
    return "none" if ratio is None else f"{ratio:.3f} (below the floor)" if floor and ratio < floor else f"**{ratio:.2f}**"


def distance(result: Result) -> str:
    if result.error is None:
        return "none"
    return f"{result.error:.2g}" if result.peer_error is None else f"{result.error:.3g} (ONNX Runtime: {result.peer_error:.3g})"


def timings(result: Result) -> tuple[str, str, str]:
    """Returns the cells for tenon, the fastest peer, and the other peers."""
    peers = [f"{label}: {duration(result.seconds(label))}" for label in result.peers()] or ["none"]
    peers += [f"{label}: failed" for label in result.failures if label != OURS]
    ours = duration(result.seconds(OURS)) if OURS in result.times else "failed"
    return ours, peers[0], "; ".join(peers[1:])


def table_row(name: str, row: Row, result: Result) -> str:
    ours, fastest, others = timings(result)
    ratio = figure(result.ratio(), None if row.pooled else row.floor)
    cells = name, result.work, ours, fastest, ratio, target(row.floor, row), target(row.goal, row), others
    return f"| {' | '.join(cells)} |"


def means(kind: str, measured: dict[str, Result]) -> list[str]:
    groups: dict[str, list[float]] = {}
    for name, row in TABLES[kind].items():
        if name in measured and name not in LEFT_OUT_OF_MEAN and (ratio := measured[name].ratio()):
            groups.setdefault(row.group or name, []).append(ratio)
    if not groups:
        return []
    mean = {group: statistics.geometric_mean(ratios) for group, ratios in groups.items()}
    parts = "".join(f" {group}: {mean[group]:.2f}." for group, ratios in groups.items() if len(ratios) > 1)
    return ["", f"Geometric mean: **{statistics.geometric_mean(mean.values()):.2f}**.{parts}"]


def provenance(measured: dict[str, Result]) -> list[str]:
    """Says where and with what the rows were measured, naming the rows if they differ."""
    groups: list[tuple[str, dict[str, str], list[str]]] = []
    for name, result in measured.items():
        place = f"{result.hardware}, on {result.date}, with {result.tuning} tuning"
        for known_place, versions, names in groups:
            if known_place == place and all(versions.get(library, version) == version for library, version in result.versions.items()):
                versions |= result.versions
                names.append(name)
                break
        else:
            groups.append((place, dict(result.versions), [name]))
    return [
        f"- {', '.join(names) if len(groups) > 1 else 'Measured on'}: {place}. {', '.join(map(' '.join, versions.items()))}."
        for place, versions, names in groups
    ]


def section(kind: str, measured: dict[str, Result]) -> str:
    if not measured:
        return f"Not measured yet: run `bench/run --device {kind}`."
    lines = ["| Row | Work | tenon | Fastest peer | Ratio | Floor | Goal | Other peers |", "|---|---|--:|---|--:|--:|--:|---|"]
    lines += [table_row(name, row, measured[name]) for name, row in with_variants(kind).items() if name in measured]
    return "\n".join([*lines, *means(kind, measured), "", *provenance(measured)])


def model_summary(kind: str, stored: dict[str, Result]) -> list[str]:
    return group_summary(f"{TITLES[kind]} group", MODEL_GROUPS[kind], stored)


def group_summary(title: str, groups: Sequence[Group | ServerGroup], stored: dict[str, Result]) -> list[str]:
    lines = [f"| {title} | Rows with a ratio | Mean | Its floor | Its goal | Worst | Its floor |", "|---|--:|--:|--:|--:|---|--:|"]
    for group in groups:
        if found := sorted((ratio, row.name) for row in group.rows if row.name in stored and (ratio := stored[row.name].ratio())):
            mean = figure(statistics.geometric_mean(ratio for ratio, _ in found), group.mean_floor)
            worst = f"{found[0][1]}: {figure(found[0][0], group.worst_floor)}"
            cells = group.title, f"{len(found)} of {len(group.rows)}", mean, group.mean_floor, group.goal, worst, group.worst_floor
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return lines


def model_section(kind: str, stored: dict[str, Result]) -> str:
    rows = {row.name: group for group in MODEL_GROUPS[kind] for row in group.rows if row.name in stored}
    if not rows:
        return f"Not measured yet: run `python3 bench/models.py FOLDER --device {kind}`."
    on_gpu = kind == "cuda"
    lines = [f"| {TITLES[kind]} row | Work | tenon | Fastest peer | Ratio | Distance | {'First answer' if on_gpu else 'Other peer'} |"]
    lines += ["|---|---|--:|---|--:|---|---|"]
    for name, group in rows.items():
        result = stored[name]
        ours, fastest, others = timings(result)
        cells = [name, result.work, ours, fastest, figure(result.ratio(), group.worst_floor), distance(result), others]
        if first := result.first_answer:
            cells[-1] = f"{first:.1f} s" + f" (over {FIRST_ANSWER_LIMIT} s)" * (first > FIRST_ANSWER_LIMIT)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*model_summary(kind, stored), "", *lines, "", *provenance({name: stored[name] for name in rows})])


def server_section(stored: dict[str, Result]) -> str:
    rows = {row.name: group for group in SERVER_GROUPS for row in group.rows if row.name in stored}
    if not rows:
        return "Not measured yet: run `python3 bench/server.py FOLDER`."
    lines = ["| Row | Work | tenon | Fastest peer | Ratio | Other peers |", "|---|---|--:|---|--:|---|"]
    for name, group in rows.items():
        ours, fastest, others = timings(stored[name])
        lines.append(f"| {' | '.join((name, stored[name].work, ours, fastest, figure(stored[name].ratio(), group.worst_floor), others))} |")
    return "\n".join([*group_summary("Group", SERVER_GROUPS, stored), "", *lines, "", *provenance({name: stored[name] for name in rows})])


def speedups(curve: Result) -> dict[int, float]:
    """Returns, for each number of threads, how many times as fast they are as one."""
    return {int(threads): curve.seconds("1") / curve.seconds(threads) for threads in curve.times if "1" in curve.times}


def write_curves(stored: dict[str, Result], docs: Path) -> str:
    """Draws threads.svg, and returns the text that shows it."""
    curves = {name: speeds for name in CURVES if name in stored and len(speeds := speedups(stored[name])) > 1}
    if not curves:
        return ""
    results.replace_file(docs / "threads.svg", chart.draw_curves(curves))
    return "\n".join(["![Speed against the number of threads](threads.svg)", "", *provenance({name: stored[name] for name in curves})])


def sweeps(folder: Path) -> str:
    lines, places = ["| Sweep | Shapes | Geometric mean | Under 0.8 | Worst | Its shape |", "|---|---|--:|--:|--:|---|"], []
    for name, families in SWEEPS.items():
        place, shapes = results.load_sweep(folder, name)
        places += [f"- {TITLES[name]}: {place}."] * bool(shapes)
        for family in families:
            if found := sorted((ratio, s.work) for s in shapes if s.family == family and (ratio := s.ratio())):
                mean, slow = statistics.geometric_mean(ratio for ratio, _ in found), sum(ratio < 0.8 for ratio, _ in found)
                lines.append(f"| {TITLES[name]} | {len(found)} {family}s | **{mean:.2f}** | {slow} | {found[0][0]:.2f} | {found[0][1]} |")
    return "\n".join([*lines, "", *places]) if places else "Not measured yet."


def rate(seconds: float) -> str:
    return f"{1 / seconds:,.{0 if seconds < 0.01 else 1}f}"


def language_row(row: LanguageRow, result: Result) -> str:
    ratio, peer = result.ratio() or 0, result.peers()[0]
    theirs = rate(result.seconds(peer)) + f" ({peer.partition(', ')[2]})" * (", " in peer)
    goal = f"{row.goal:g}" if row.goal else "none"
    cells = row.name, result.work, rate(result.seconds(OURS)), theirs, figure(ratio, row.floor), f"{row.floor:g}", goal
    return f"| {' | '.join(cells)} |"


def language_section(kind: str, stored: dict[str, Result]) -> str:
    """The results hold the seconds for one token, and the table their inverses."""
    rows = [row for row in LANGUAGE_TABLES[kind] if row.name in stored]
    if not rows:
        return f"Not measured yet: run `python3 bench/language.py FOLDER --device {kind}`."
    lines = [f"| {TITLES[kind]} row | Work | tenon | llama.cpp | Ratio | Floor | Goal |", "|---|---|--:|--:|--:|--:|--:|"]
    lines += [language_row(row, stored[row.name]) for row in rows]
    parts = []
    for part, floor in CPU_MEAN_FLOORS.items():
        if ratios := [ratio for row in rows if row.part == part and (ratio := stored[row.name].ratio())]:
            parts.append(f"{part} **{statistics.geometric_mean(ratios):.2f}**" + f" (floor {floor:g})" * (kind == "cpu"))
    return "\n".join([*lines, "", f"Geometric means: {', '.join(parts)}.", "", *provenance({row.name: stored[row.name] for row in rows})])


def replace_between_markers(page: str, name: str, text: str) -> str:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, found_begin, rest = page.partition(begin)
    _, found_end, after = rest.partition(end)
    if not (found_begin and found_end):
        raise ValueError(f"performance.md needs the markers {begin} and {end}")
    return f"{before}{begin}\n{text}\n{end}{after}"


def write(folder: Path, docs: Path) -> None:
    page = (docs / "performance.md").read_text(encoding="utf-8")
    groups: dict[str, list[chart.Bar]] = {}
    for kind, model_groups in MODEL_GROUPS.items():
        stored = results.load(folder, f"models-{kind}")
        page = replace_between_markers(page, f"models-{kind}", model_section(kind, stored))
        targets = {row.name: group.targets for group in model_groups for row in group.rows if row.name in stored}
        if bars := [chart.Bar(name, ratio, row) for name, row in targets.items() if (ratio := stored[name].ratio())]:
            groups[f"{TITLES[kind]}, ONNX files"] = bars
    for kind in TABLES:
        rows, stored = with_variants(kind), results.load(folder, kind)
        measured = {name: stored[name] for name in rows if name in stored}
        page = replace_between_markers(page, kind, section(kind, measured))
        if bars := [chart.Bar(name, ratio, rows[name]) for name, result in measured.items() if (ratio := result.ratio())]:
            groups[TITLES[kind]] = bars
    for kind in LANGUAGE_TABLES:
        page = replace_between_markers(page, f"language-{kind}", language_section(kind, results.load(folder, f"language-{kind}")))
    page = replace_between_markers(page, "server", server_section(results.load(folder, "server")))
    page = replace_between_markers(page, "curves", write_curves(results.load(folder, "curves"), docs))
    page = replace_between_markers(page, "sweeps", sweeps(folder))
    picture = "![The fastest peer's time over tenon's, for each row](performance.svg)"
    results.replace_file(docs / "performance.md", replace_between_markers(page, "chart", picture if groups else ""))
    if groups:
        results.replace_file(docs / "performance.svg", chart.draw(groups))
