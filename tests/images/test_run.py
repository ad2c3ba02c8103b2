"""Images from a config or from `sweep`, through to what people read."""

import json
import shutil
from statistics import median

import pytest

from tests.support import infersweep
from tests.support.browser import chromium, drawn
from tests.support.gpus import FakeGpus
from tests.support.images import image_rows, images_config, images_repository
from tests.support.queue_server import logged
from tests.support.rows import ladder, save
from tests.support.sweeps import RUN_TOY, rows_of, run_toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("images")]

IMAGES_A_SECOND = 1000 / (2 * 100)  # of the server in `swept`


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    root = images_repository(tmp_path_factory.mktemp("images"))
    flags = ["--model", "example/Toy", "--framework", "toy-server", "--image-size", "64X32", "--steps", 2]
    server = ["--step-ms", 100, "--log", root / "log"]
    infersweep("sweep", *flags, "--num-prompts", 16, "--out", "out", "--save-config", "saved", "--", *server, cwd=root)
    return root


def test_a_sweep_is_within_two_percent_of_the_truth(swept):
    rows, log = image_rows(swept / "out"), logged(swept / "log")
    assert [row["conc"] for row in rows] == [1, 2, 4]
    for row in rows:
        warmups = row["conc"]
        own, log = log[warmups : warmups + 16], log[warmups + 16 :]
        seconds = own[-1]["answered"] - min(each["came"] for each in own)
        assert row["images_per_gpu"] == pytest.approx(16 / seconds, rel=0.02)
        latency_s = median(each["answered"] - each["came"] for each in own)
        assert row["median_e2el"] == pytest.approx(latency_s, abs=0.05)  # the server's clock misses connecting
    assert log == []
    assert [row["images_per_gpu"] for row in rows[1:]] == pytest.approx([IMAGES_A_SECOND] * 2, rel=0.02)
    assert [row["median_e2el"] for row in rows[1:]] == pytest.approx([0.4, 0.8], rel=0.02)
    assert rows_of(swept / "out") == [] and not any("tput_per_gpu" in row for row in rows)


def test_a_saved_sweep_is_a_sound_config_with_no_evals(swept):
    matrix = "matrix", "full-sweep", "--config-files", "configs/toy-master.yaml"
    assert infersweep(*matrix, cwd=swept / "saved").stdout.count('"size": "64x32"') == 3
    assert '"run-eval": true' not in infersweep(*matrix, "--all-evals", cwd=swept / "saved").stdout


def slower(root, name, factor, day):
    rows = image_rows(root / "out")
    for row in rows:
        row |= {"images_per_gpu": row["images_per_gpu"] / factor, "median_e2el": row["median_e2el"] * factor}
        row["infersweep"] |= {"finished_at": f"2026-01-{day:02}T00:00:00Z", "repeats": {}}
    return save(root / name, rows)


def test_show_has_the_axes_of_images(swept):
    table = infersweep("show", "out", "--price", 3.6, "--frontier", cwd=swept).stdout
    assert "images/s/GPU" in table and "$/1000 images" in table and "tok" not in table
    within = ["--max-e2el-ms", 500, "--price", 3.6, "--format", "json"]
    (best,) = json.loads(infersweep("show", "out/agg_images.json", *within, cwd=swept).stdout)
    assert best["conc"] <= 2 and best["cost_per_thousand_images"] == pytest.approx(1 / best["images_per_gpu"])


def test_a_csv_of_images_reads_back(swept):
    (swept / "table.csv").write_text(infersweep("show", "out", "--format", "csv", cwd=swept).stdout)
    tables = [
        infersweep("show", *inputs, cwd=swept).stdout for inputs in (["out"], ["table.csv"], ["out", "table.csv"])
    ]
    assert len(set(tables)) == 1


def test_compare_judges_throughput_and_latency(swept):
    sides = slower(swept, "a.json", 1, 1), slower(swept, "b.json", 1.25, 2)
    points = json.loads(infersweep("compare", *sides, "--json").stdout)["points"]
    changes = [(each["throughput"]["change"], each["latency"]["change"]) for each in points]
    assert changes == [pytest.approx((-0.2, 0.25))] * 3
    assert "images/s/GPU" in infersweep("compare", *sides).stdout


def test_history_follows_images(swept):
    days = [slower(swept, f"{day}.json", 1 if day < 4 else 2, day) for day in range(1, 7)]
    infersweep("history", "add", "history.db", *days, cwd=swept)
    shown = infersweep("history", "list", "history.db", cwd=swept).stdout
    assert "images/s/GPU" in shown and shown.count("2026-01-04") == 3 and "-50.0%" in shown


def test_collect_keeps_images_out_of_the_files_of_tokens(swept, tmp_path):
    save(tmp_path / "in/bmk_toy/agg_toy.json", ladder((4,)))
    (tmp_path / "in/images_toy").mkdir()
    shutil.copy(next((swept / "out").glob("jobs/*/agg_*conc2*.json")), tmp_path / "in/images_toy")
    for _ in range(2):
        infersweep("collect", "in", "--out", "out", cwd=tmp_path)
    assert [[row["conc"] for row in read(tmp_path / "out")] for read in (rows_of, image_rows)] == [[4], [2]]
    assert [*json.loads((tmp_path / "out/agg_all.json").read_text())[1]] == ["image"]
    assert len(json.loads(infersweep("show", "out", "--format", "json", cwd=tmp_path).stdout)) == 2


def test_the_page_draws_images_apart_from_tokens(swept, tmp_path):
    infersweep("report", swept / "out", save(tmp_path / "tokens.json", ladder()), "-o", tmp_path / "report.html")
    chart = """() => { const { data, options } = Chart.getChart("throughput");
        const marks = data.datasets.flatMap(set => set.data.map(({ x, y }) => [x, y]));
        return [options.scales.x.title.text, options.scales.y.title.text, marks.sort((a, b) => a[0] - b[0])]; }"""
    with chromium() as browser:
        page, errors = browser.new_page(), []
        page.on("pageerror", errors.append)
        page.goto((tmp_path / "report.html").as_uri())
        assert drawn(page).evaluate(chart)[1] == "Throughput (tok/s per GPU)"
        page.select_option("select[name=work]", "image")
        x, y, marks = drawn(page).evaluate(chart)
        page.click("#points button.link")
        assert "images/s per GPU" in page.inner_text("#details") and "tok/s" not in page.inner_text("main")
    assert (x, y, errors) == ("End-to-end latency (s)", "Throughput (images/s per GPU)", [])
    rows = image_rows(swept / "out")
    assert marks == [pytest.approx([row["median_e2el"], row["images_per_gpu"]], rel=1e-5) for row in rows]


@pytest.mark.parametrize("framework", ["toy-server", "xdit"])
def test_rows_count_all_gpus_and_their_energy(tmp_path, framework):
    fake = FakeGpus(tmp_path, 4, counters=False)
    config = images_config(entry={"ulysses": 2}, framework=framework, images_per_request=2)
    root = images_repository(tmp_path / "repository", {"toy": config}, [{"flags": {"--step-ms": 50}}])
    done = run_toy(root, "--require-power", env=fake.env | {"CUDA_VISIBLE_DEVICES": "2,3"})
    (row,) = image_rows(root / "out")
    assert (row["num_gpus"], row["ulysses"], row["infersweep"]["requests"]["completed"]) == (2, 2, 10)
    assert row["images_per_gpu"] * 2 == pytest.approx(2 / row["mean_e2el"], rel=0.05)
    assert row["joules_per_image"] == pytest.approx(325 / row["images_per_gpu"], rel=0.01)
    assert "tp1-ulysses2" in done.stdout and "J/image" in done.stdout
    assert "tp1-ulysses2" in infersweep("show", "out/agg_images.json", cwd=root).stdout
    assert not list(root.rglob("*.png"))


def test_xdit_is_timed_by_its_own_file(tmp_path):
    flags = ["--model", "example/Toy", "--framework", "xdit", "--image-size", "64x32", "--steps", 2, "--out", "out"]
    infersweep("sweep", *flags, "--repeats", 2, cwd=images_repository(tmp_path))
    (row,) = image_rows(tmp_path / "out")
    assert row["infersweep"]["repeats"]["images_per_gpu"] == pytest.approx([50, 50])


def test_wrong_images_of_xdit_make_its_point_invalid(tmp_path):
    root = images_repository(tmp_path, {"toy": images_config(framework="xdit")}, [{"flags": {"--fault": "size"}}])
    assert "an image is 32x32" in run_toy(root, expect=1).stderr
    assert not (root / "out/agg_images.json").exists()


def job_of(root, config, recipes=()):
    images_repository(root, {"toy": config}, recipes)
    (root / "engines/xdit.yaml").unlink()
    return json.loads(infersweep(*RUN_TOY, "--dry-run", "--json", cwd=root).stdout)["jobs"][0]


@pytest.mark.parametrize(
    ("framework", "flags"),
    [
        ("sglang-diffusion", "--num-gpus 8 --tp-size 1 --ulysses-degree 2 --ring-degree 2 --cfg-parallel-size 2"),
        ("vllm-omni", "--num-gpus 8 --tensor-parallel-size 1 --ulysses-degree 2 --ring-degree 2 --cfg-parallel-size 2"),
        ("xdit", "--ulysses_degree 2 --ring_degree 2 --use_cfg_parallel"),
    ],
)
def test_each_engine_states_its_parallelism(tmp_path, framework, flags):
    job = job_of(tmp_path, images_config(entry={"ulysses": 2, "ring": 2, "cfg": 2}, framework=framework))
    assert flags in " ".join(job["launch"]["servers"][0]["argv"])


@pytest.mark.parametrize(
    ("config", "recipe", "said"),
    [
        (images_config([2], framework="xdit"), {}, "give it conc 1"),
        (images_config(framework="xdit"), {"flags": {"--num-inference-steps": 1}}, "follows from the config"),
        (images_config(framework="vllm-omni"), {"flags": {"--usp": 2}}, "follows from the config"),
        (images_config(entry={"ring": 2}, framework="vllm"), {}, "cannot express ring 2"),
    ],
)
def test_a_launch_that_would_belie_its_labels_is_refused(tmp_path, config, recipe, said):
    job = job_of(tmp_path, config, [recipe] if recipe else [])
    assert job["launch"] is None and said in job["reason"]
