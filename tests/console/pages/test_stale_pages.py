"""A page that was opened before someone else's deploy ships nothing unseen, and undoes nothing."""

from rowtailor.console.core import deployments, drafts, edits, environments, versions
from rowtailor.console.core.spec_text import rewrite, to_data
from tests.support.console import ORDERS


def test_an_approval_and_a_fix_in_production(database, team, log_in):
    def deploy_over_live(changes):
        live = versions.list_versions(team.viewer, "shop")[0].proposal.text
        versions.deploy(team.expert, "shop", text=rewrite(live, changes))

    database.execute(ORDERS)
    team.create(database, environment="production", columns={"exclude": ["*.*.card"]})
    versions.deploy(team.editor, "shop")
    tab = log_in("admin")
    tab.open("/pipelines/shop/versions/1")
    deployments.delete_pipeline(team.editor, "shop")
    team.create(database, environment="production")
    versions.deploy(team.editor, "shop")
    tab.click("Approve")
    tab.see('This is not the version 1 of "shop" that you have read.')
    assert deployments.list_overviews(team.viewer, "shop") == []
    tab.reload()
    tab.click("Approve")
    tab.see("Approved by admin.")

    deployments.pause(team.editor, "shop", "production")
    environments.put_environment(team.admin, "production", needs_approval=False)
    draft = team.edit({("environment",): "development"})
    tab.open("/pipelines/shop/edit?step=sink&environment=production")
    tab.fill(Path="mine.jsonl")
    tab.see("Saved for you")
    deploy_over_live({("columns",): {"exclude": ["*.*.card"]}})
    tab.see("expert has changed this spec too.")
    tab.click("Review")
    tab.see("This page now has the changes that expert made.")
    deploy_over_live({("sink", "path"): "theirs.jsonl"})
    tab.see("expert deployed version 3 while you were editing.")
    tab.reload()
    tab.click("Save mine over theirs")
    tab.click("Deploy")
    tab.arrive("/pipelines/shop?environment=production")

    shipped = to_data(versions.get_version(team.viewer, "shop", 4).proposal.text)
    assert shipped["columns"] == {"exclude": ["*.*.card"]}
    assert shipped["sink"]["path"] == "mine.jsonl"
    assert drafts.get_draft(team.editor, "shop") == draft
    assert edits.get_edit(team.admin, "shop", "production") is None

    environments.put_environment(team.admin, "production", needs_approval=True)
    for number, decide in ((5, versions.reject), (6, versions.approve)):
        tab.open("/pipelines/shop/edit?step=sink&environment=production")
        if number == 5:
            tab.fill(Path="asked.jsonl")
        tab.click("Review")
        tab.see("asked.jsonl", tab.card("Spec"))
        tab.click("Request approval")
        tab.arrive(f"/pipelines/shop/versions/{number}")
        decide(team.editor, "shop", number)
    assert edits.get_edit(team.admin, "shop", "production") is None
