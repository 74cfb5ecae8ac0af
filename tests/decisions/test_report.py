"""The record of training, the summary, and the report: as markup, and in a real browser."""

import html.parser
import json
import pickle
import re
import shutil
import subprocess
import sys

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import xgboost
from sklearn.metrics import roc_auc_score
from support import (
    Classifier,
    Estimator,
    Ranker,
    Regressor,
    fitted,
    mixed,
    summary_of,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted import heads

FRAME, TARGET = mixed(600)
GRADES, SMALL = three_classes(TARGET), {"num_trees": 4, "max_tree_depth": 3}
HOSTILE = '</svg><script>document.title="owned"</script><img src=x onerror=alert(1)>&amp;$\\x$'
CHROMIUM = shutil.which("chromium")


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())

    def after(self, label):
        return self.texts[self.texts.index(label) + 1]


def report_of(model, folder, *data, **arguments):
    model.report(folder / "report.html", *data, **arguments)
    page = Page((folder / "report.html").read_text("utf-8"))
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert all(v.startswith("#") for k, v in page.attributes if k.endswith(("href", "src")))
    return page


def curves_of(model):
    ax = model.plot_learning_curve()
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    return names, [line.get_xydata().tolist() for line in ax.lines]


def test_the_curve_and_the_kept_round_are_saved(tmp_path):
    model = Regressor(learning_rate=0.9, max_tree_depth=6)
    stop = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    best = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True)
    fitted(model, FRAME, TARGET, validation_split=0.25, validation_freq=1, callbacks=[stop, best])
    names, (training, validation, _) = curves_of(model)
    assert validation == [[i + 1, v] for i, v in enumerate(model.history.history["val_loss"])]
    assert names[-1] == f"Kept: round {model.num_rounds}" and len(training) == model.num_rounds + 5
    assert curves_of(pickle.loads(pickle.dumps(model))) == curves_of(model)
    loaded = keras.saving.load_model(tmp_path / "best.keras")
    assert curves_of(loaded)[1][0] == training[: model.num_rounds]
    assert "Rows: 450 for training, 150 for validation" in summary_of(loaded)
    fitted(loaded, FRAME, TARGET, epochs=2)
    assert [point[0] for point in curves_of(loaded)[1][0]] == [*range(1, model.num_rounds + 3)]
    loaded.train_on_batch(FRAME, TARGET)
    with pytest.raises(ValueError, match="no history"):
        loaded.plot_learning_curve()


def test_a_bare_fit_shows_the_held_out_loss_that_chose_its_rounds():
    model = fitted(Regressor(), FRAME, TARGET)
    names, (_, held) = curves_of(model)
    assert names[1].startswith("Held out")
    assert min(held, key=lambda point: point[1])[0] == pytest.approx(model.num_rounds)


def test_a_damaged_record_is_refused(tmp_path):
    fitted(Regressor(**SMALL), FRAME, TARGET).save_weights(path := tmp_path / "m.weights.h5")
    with h5py.File(path, "r+") as file:
        file["vars/record"][5] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        Regressor().load_weights(path)


def test_the_summary_has_the_loss_and_the_settings():
    model = Regressor(**SMALL, monotone_constraints={"size": 1}, seed=3)
    model.compile(loss=keras.losses.Huber())
    lines = summary_of(fitted(model, FRAME, TARGET)).splitlines()
    assert {"Task: regression", "Loss: huber_loss", "Rows: 600 for training"} <= set(lines)
    given = "max_tree_depth=3, monotone_constraints={'size': 1}, num_trees=4, seed=3"
    assert f"Settings: learning_rate=0.05, {given}" in lines


def test_a_classifiers_report(tmp_path):
    x = FRAME.assign(copy=TARGET > 0)
    with pytest.warns(tfbt.BoostedTreesWarning, match="holds the labels") as warned:
        model = fitted(Classifier(**SMALL), x, TARGET > 0)
    model = pickle.loads(pickle.dumps(model))
    y, weights = TARGET > 0.5, np.arange(600) % 3
    page = report_of(model, tmp_path, x, y, sample_weight=weights)
    assert str(warned[0].message) in page.texts
    wanted = roc_auc_score(y, model.predict(x)[:, 0], sample_weight=weights)
    assert float(page.after("auc")) == pytest.approx(wanted, rel=1e-4)
    loss = model.evaluate(x, y, sample_weight=weights, verbose=0)
    assert float(page.after("loss")) == pytest.approx(loss, rel=1e-4)
    assert "category (5 known)" in page.texts
    assert {"Observed share", "Kept: round 4", "Gain", "chosen from the data"} <= set(page.texts)


PAIRS = {"a.size": FRAME["size"], "b.size": FRAME["size"].to_numpy()[::-1]}
TIMES = np.c_[np.exp(TARGET), GRADES < 2]


@pytest.mark.parametrize(
    ("make", "x", "y", "text"),
    [
        (lambda: Estimator(head=heads.NormalHead(), **SMALL), FRAME, TARGET, "Quantile"),
        (
            lambda: Estimator(head=heads.QuantileHead([0.9, 0.1]), **SMALL),
            FRAME,
            TARGET,
            "Quantile",
        ),
        (lambda: Estimator(head=heads.CoxHead(), **SMALL), FRAME, TIMES, "Highest risk"),
        (
            lambda: Estimator(head=heads.MultiLabelHead(), **SMALL),
            FRAME,
            np.eye(3)[GRADES],
            "Observed share",
        ),
        (lambda: Ranker(query_column="count", **SMALL), FRAME, GRADES, "ndcg_at_5"),
        (
            lambda: Ranker(ranking_model_pair_keys=["a", "b"], **SMALL),
            PAIRS,
            TARGET[::-1] < TARGET,
            "auc",
        ),
        (lambda: Regressor(interaction_constraints=[], **SMALL), FRAME, TARGET, "If missing"),
        (
            lambda: tfbt.DNNBoostedTreeCombinedRegressor(dnn_steps_to_train=2, **SMALL),
            FRAME,
            TARGET,
            "Epoch",
        ),
    ],
)
def test_each_task_has_its_own_charts(make, x, y, text, tmp_path):
    assert text in report_of(fitted(make(), x, y), tmp_path, x, y).texts


def test_datasets_features_alone_and_an_imported_model(tmp_path):
    x = FRAME[["count"]].to_numpy(float)
    model = tfbt.from_xgboost(xgboost.XGBRegressor(n_estimators=2, max_depth=2).fit(x, TARGET))
    page = report_of(model, tmp_path)
    assert page.after("Imported from") == "XGBoost" and "learning_rate" not in page.texts
    assert "Label minus prediction" not in report_of(model, tmp_path, x).texts
    model.calibrate(x, TARGET)
    page = report_of(model, tmp_path, tf.data.Dataset.from_tensor_slices((x, TARGET)).batch(250))
    error = np.abs(model.predict(x)[:, 0] - TARGET).mean()
    assert float(page.after("mean_absolute_error")) == pytest.approx(error, rel=1e-4)
    assert float(page.after("90% interval, share inside")) == pytest.approx(0.9, abs=0.01)


def test_a_failure_leaves_the_earlier_report_and_a_notebook_needs_no_plots(tmp_path, monkeypatch):
    model, path = fitted(Regressor(**SMALL), FRAME, TARGET), tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(ValueError, match="not been trained"):
        Regressor().report(path)
    with pytest.raises(ValueError, match="need x"):
        model.report(path, None, TARGET)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"tf_boosted\[plots\]"):
        model.report(path)
    assert path.read_text() == "earlier"
    assert Page(model._repr_html_()).after("Loss") == "squared error"
    assert "Not trained yet." in Page(Regressor()._repr_html_()).texts


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A report in which every text of the user's is markup, and its model."""
    cities = FRAME["city"].map(lambda name: f"<b>{name}</b>東京")
    x = pd.DataFrame({HOSTILE: FRAME["size"], "<i>city</i>": cities})
    y = np.array(["<u>a</u>", "b\x00\udc80", "]]><!--"])[GRADES]
    model = Classifier(**SMALL, name="<em>model")
    model.compile(metrics=[keras.metrics.SparseCategoricalAccuracy(name="<s>right")])
    folder = tmp_path_factory.mktemp("hostile")
    return report_of(fitted(model, x, y, validation_split=0.2), folder, x, y), folder, model


def test_users_text_stays_text(hostile):
    page, _, model = hostile
    assert {HOSTILE, "<i>city</i>", "<b>Lima</b>東京", "<em>model", "<s>right"} <= set(page.texts)
    for each in (page, Page(model._repr_html_())):
        assert not {"b", "i", "u", "s", "em", "script", "img"} & set(each.tags)


PROBE = """<iframe src="report.html" width="%d" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (name) => [...page.querySelectorAll(name)];
  document.body.textContent = JSON.stringify({
    title: page.title,
    headings: all("h2").map((h) => h.textContent),
    strays: all("script, img, b, i, u, s, em").length,
    loaded: frames[0].performance.getEntriesByType("resource").length,
    smallest: Math.min(...all("svg").map((s) => Math.min(s.clientWidth, s.clientHeight))),
    blank: all("svg").filter((s) => !s.querySelector("text").getBBox().width).length,
    broken: all("a").filter((a) => !page.querySelector(a.hash)).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed.")
@pytest.mark.parametrize("width", [420, 1200])
def test_the_page_in_a_browser(hostile, width):
    folder = hostile[1]
    (folder / "probe.html").write_text(PROBE % width)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [CHROMIUM, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    done = subprocess.run(
        [*command, (folder / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    found = json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.S)[1]))
    assert found.pop("smallest") > 50
    assert {"Calibration", "Effects", "First tree"} <= set(found.pop("headings"))
    assert found.pop("title") == "<em>model"
    assert found == dict.fromkeys(["strays", "loaded", "blank", "broken", "overflow"], 0)


def test_a_new_category_and_a_second_name_for_a_metric_add_no_noise(tmp_path):
    shops = np.array(list("abcd"))[np.arange(6000) % 4]
    labels, known = 1.0 * (shops == "a"), shops != "d"
    model = Regressor(**SMALL)
    model.compile(metrics=["mae"])
    fitted(model, {"shop": shops[known]}, labels[known])
    texts = report_of(model, tmp_path, {"shop": shops}, labels).texts  # A warning would raise.
    assert "mae" in texts and "mean_absolute_error" not in texts
    with pytest.warns(tfbt.BoostedTreesWarning, match="was seen in training"):
        model.partial_dependence({"shop": np.char.upper(shops)}, "shop")
