"""The wizard in Chromium: by keyboard, as YAML, and with two people at once."""

import re

import pytest
from playwright.sync_api import expect

from rowtailor.console.core import drafts, secrets, templates
from rowtailor.console.core.spec_text import to_data
from rowtailor.console.pages.form_schema import by_type, schema_of
from rowtailor.console.pages.labels import to_summary, to_words
from rowtailor.spec.registry import SINKS, SOURCES, TRANSFORMS
from tests.support.console import ORDERS, STEPS
from tests.support.pipeline import wait_until

TRANSFORM = "/pipelines/shop/edit?step=transform"


@pytest.fixture
def shop(database, team):
    database.execute(f"{ORDERS}; ALTER TABLE orders REPLICA IDENTITY FULL")
    return team.create(database)


def saved(team, name="shop"):
    return to_data(drafts.get_draft(team.editor, name).text)


def delivered(tab):
    return tab.page.locator("[data-delivered]")


def test_the_wizard_works_by_keyboard(database, team, log_in):
    def press(name, key="Enter"):
        tab.tab_to(tab.control(name))
        keyboard.press(key)

    def type_in(label, value):
        tab.tab_to(tab.page.get_by_label(label, exact=True))
        keyboard.press("Control+a")
        keyboard.type(str(value))

    def narrows_to_one(text):
        """The fields arrive with the next check, which undoes a filter that was typed before."""
        keyboard.press("Control+A")
        keyboard.type(text)
        tab.page.wait_for_timeout(1500)
        return tab.page.get_by_role("option").count() == 1

    def choose(role, name):
        expect(tab.page.get_by_role(role, name=name)).to_be_visible()
        if role == "option":
            keyboard.press("ArrowDown")
        else:
            tab.tab_to(tab.page.get_by_role(role, name=name))
        keyboard.press("Enter")

    database.execute(ORDERS)
    drafts.create_pipeline(team.admin, "shop")
    tab = log_in("admin")
    keyboard = tab.page.keyboard
    tab.open("/pipelines/shop/edit")
    for key in ("host", "port", "database", "user", "password"):
        type_in(key.title(), database.source[key])
    press("Next: Tables")
    press("public.orders", "Space")
    press("Next: Transform")
    press("The full change envelope", "ArrowRight")
    tab.see('"__deleted"', delivered(tab))
    press("Add a field change")
    choose("menuitem", "Rename fields")
    expect(tab.page.get_by_label("Pick a field")).to_be_focused()
    wait_until(lambda: narrows_to_one("ema"))
    choose("option", "email")
    expect(tab.page.get_by_label("New name")).to_be_focused()
    keyboard.type("contact")
    tab.see('"contact"', delivered(tab))
    press("Next: Sink")
    type_in("Path", "out.jsonl")
    press("Next: Review")
    tab.see("No problems found.")
    assert saved(team)["transforms"] == STEPS
    assert database.server.password not in tab.page.content() + str(saved(team))


def test_forms_and_yaml_edit_one_spec_and_fields_follow_the_order(shop, team, log_in):
    drafts.save_draft(team.editor, "shop", f"# Kept.\n{shop.text}", shop.revision)
    tab = log_in("editor")
    tab.open(TRANSFORM)
    tab.click("Add a field change")
    expect(tab.control(re.compile("^Python.*The policy allows no custom code"))).to_be_disabled()
    tab.click(re.compile("^Remove fields"))
    removal = tab.at("transforms[2]")
    tab.click("Add field", removal)
    removal.get_by_label("Field", exact=True).click()
    options = tab.page.get_by_role("option")
    expect(options).to_have_text(["id", "contact", "card", "total", "__deleted"])
    options.nth(1).click()
    expect(delivered(tab)).not_to_contain_text("contact")
    tab.click("Move Remove fields up")
    tab.see('"contact"', tab.at("transforms[1]").locator("[data-tone=bad]"))
    tab.see('"contact"', delivered(tab))

    tab.click("YAML")
    editor = tab.page.locator(".cm-content")
    expect(editor).to_contain_text(re.compile("# Kept.*RemoveFields.*RenameFields", re.S))
    editor.press("Control+End")
    tab.page.keyboard.insert_text("values: {decimals: text")
    tab.see("This is not valid YAML")
    tab.see("Not saved")
    tab.page.keyboard.insert_text("}")
    expect(delivered(tab)).to_contain_text(re.compile(r'"total": "\d+\.\d\d"'))
    tab.click("YAML")
    tab.see("Exact text", tab.card("Value formats"))

    tab.page.get_by_text("Try a value of your own").click()
    tab.pick("In the column", "total")
    tab.fill(**{"Sample value": "a lot"})
    tab.see("total", tab.card("Preview").get_by_role("status"))
    tab.fill(**{"Sample value": "7.5"})
    tab.see('"total": "7.50"', delivered(tab))

    tab.pick("Pick a table", "public.orders", tab.card("Message key"))
    tab.page.get_by_label("Key columns").click()
    options.filter(has_text="card").click()
    tab.see('{"card":', delivered(tab))
    wait_until(lambda: saved(team).get("keys") == {"public.orders": ["card"]})


def test_every_step_source_and_sink_has_a_form_and_a_source_says_what_it_lacks(shop, team, log_in):
    tab = log_in("editor")
    team.edit({("transforms",): [{"type": step.type_name()} for step in TRANSFORMS]})
    tab.open(TRANSFORM)
    for index, step in enumerate(TRANSFORMS):
        for name in set(step.model_json_schema()["properties"]) - {"type", "as"}:
            expect(tab.at(f"transforms[{index}].{name}")).to_be_attached()
    tab.see("Steps that are not filled in yet are left out.")
    for step, models in (("sink", SINKS), ("source", SOURCES)):
        tab.click(step.title())
        expect(tab.at(f"{step}.type")).to_be_visible()
        for tag, model in reversed(by_type(models).items()):
            tab.pick("Type", to_words(tag, "type"))
            tab.see(to_summary(model.__doc__))
            schema = schema_of(model)
            open_to_choice = {n for n, each in schema["properties"].items() if "const" not in each}
            for name in open_to_choice - {"url", "tables", "exclude_tables"}:
                expect(tab.at(f"{step}.{name}")).to_be_attached()
            for name in {*schema["required"]} - {"tables"}:
                expect(tab.at(f"{step}.{name}")).to_be_visible()
    tab.click("Close")
    tab.arrive("/pipelines/shop")
    assert saved(team)["source"] == to_data(shop.text)["source"]

    team.edit({("source", "type"): "mongodb", ("transforms",): [{"type": "Keep"}]})
    tab.open(TRANSFORM)
    tab.see("MongoDB does not let the message key be chosen.")
    tab.see("MongoDB has only: Epoch numbers.")
    expect(tab.control("Add rule")).to_have_count(1)


def test_a_new_form_leaves_the_focus_with_someone_who_is_already_in_it(shop, log_in):
    tab = log_in("editor")
    tab.open("/pipelines/shop/edit?step=sink")
    tab.page.evaluate("""new MutationObserver((_, observer) => {
        const url = document.querySelector("[aria-label=URL]");
        if (url) { url.focus(); observer.disconnect(); }
    }).observe(document.body, {childList: true, subtree: true})""")
    tab.pick("Type", "HTTP")
    url = tab.page.get_by_label("URL", exact=True)
    expect(url).to_be_visible()
    tab.page.keyboard.type("https://hook.invalid/events", delay=20)
    assert url.input_value() == "https://hook.invalid/events"

    tab.pick("Type", "File")
    expect(tab.at("sink.type").locator("input")).to_be_focused()


def test_an_admin_allows_a_sinks_host_and_its_secret_goes_only_there(shop, team, log_in):
    tab = log_in("admin")
    tab.open("/pipelines/shop/edit?step=sink")
    tab.pick("Type", "HTTP")
    tab.fill(URL="https://hook.invalid/events")
    tab.see("The policy does not list hook.invalid:443.", tab.at("sink.url"))
    tab.click("Allow it")
    tab.fill(tab.at("sink.secret_headers"), **{"New name": "Authorization"})
    tab.click("Add", tab.at("sink.secret_headers"))
    tab.fill(tab.at("sink.secret_headers.Authorization"), Value="Bearer hunter2")
    tab.click("Next: Review")
    tab.see("No problems found.")

    name = saved(team)["sink"]["secret_headers"]["Authorization"]["env"]
    assert secrets.reveal(team.console, name) == "Bearer hunter2"
    assert secrets.load_secrets(team.console)[name].hosts == ["hook.invalid:443"]


def test_a_pipeline_travels_as_yaml_and_as_a_template(shop, team, log_in):
    tab = log_in("editor")
    tab.open("/pipelines/shop")
    tab.click("More actions")
    with tab.page.expect_download() as download:
        tab.click("Export YAML")
    exported = download.value.path()
    assert exported.read_text() == shop.text
    tab.open("/")
    tab.click("Import YAML")
    tab.fill(Name="copy")
    with tab.page.expect_file_chooser() as chooser:
        tab.click("Choose a file")
    latin = "# café".encode("latin-1")
    chooser.value.set_files({"name": "old.yaml", "mimeType": "text/yaml", "buffer": latin})
    tab.see("This file is not UTF-8.")
    with tab.page.expect_file_chooser() as chooser:
        tab.click("Choose a file")
    chooser.value.set_files(exported)
    expect(tab.page.get_by_label("Spec", exact=True)).to_have_value(shop.text)
    tab.click("Import")
    tab.arrive("/pipelines/copy/edit*")
    assert saved(team, "copy") == saved(team) | {"name": "copy"}

    tab.open("/pipelines/copy")
    tab.click("More actions")
    tab.click("Save as template")
    tab.click("Save")
    tab.arrive("/templates")
    tab.click("Use")
    tab.fill(Name="third")
    tab.click("Create")
    tab.arrive("/pipelines/third/edit*")
    assert [each.name for each in templates.list_templates(team.viewer)] == ["copy"]
    assert saved(team, "third")["transforms"] == STEPS


def test_a_filter_leaves_on_leave_to_the_sink_until_it_is_chosen(shop, team, log_in):
    def keep_after_saving():
        tab.click("Next: Sink")
        expect(tab.control("Next: Review")).to_be_visible()
        return saved(team)["transforms"][0]

    keep = {"type": "Keep", "rules": [{"column": "total", "greater_than": 1}]}
    team.edit({("transforms",): [keep | {"on_leave": "delete", "on_unknown": "fail"}]})
    tab = log_in("editor")
    tab.open(TRANSFORM)
    tab.pick("When a row stops matching", "As suits the sink")
    tab.pick("When the rules cannot judge an event", "Drop it")
    assert keep_after_saving() == keep | {"on_unknown": "drop"}

    tab.open(TRANSFORM)
    for more in tab.at("transforms[0]").get_by_text("More options").all():
        more.click()
    tab.see("As suits the sink")
    tab.pick("When a row stops matching", "Drop the update")
    assert keep_after_saving()["on_leave"] == "drop"
