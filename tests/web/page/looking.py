"""What the tests of the status page share."""

import json

from nvgpu_exporter.web.asgi import Response
from tests.support.waiting import wait_for

PHONE = {"width": 375, "height": 667}
# WCAG's contrast ratio of each piece of text. A canvas blends the backgrounds, in whatever form CSS gives them.
CONTRASTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = (colours) => {
    for (canvas.fillStyle of colours) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim());
  return [...document.body.querySelectorAll(":not(noscript)")].filter(hasText).map((node) => {
    const pair = [luminance(behind(node)), luminance([getComputedStyle(node).color])];
    return [node.textContent, Math.max(...pair) / Math.min(...pair)];
  });
}"""


def words(locator):
    return " ".join(locator.inner_text().split())


def hurry_until(page, selector, text):
    """Skips the pauses between refreshes."""
    wait_for(lambda: page.clock.fast_forward(2000) or text in words(page.locator(selector)), text)


def check_legibility(page):
    """Text has enough contrast in light and dark, links have room for a finger, and nothing is too wide."""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        contrasts = page.evaluate(CONTRASTS)
        assert len(contrasts) > 100
        assert [text for text, ratio in contrasts if ratio < 4.5] == []
    for link in page.locator(":is(a, summary, button):visible").evaluate_all(
        "all => all.map((one) => ({text: one.textContent, ...one.getBoundingClientRect().toJSON()}))"
    ):
        assert min(link["width"], link["height"]) > 43.9, link
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def books(readings=None, usage=None):
    """The routes of the books, with these answers. One that has an `error` comes with status 503."""
    answers = {
        "readings": {"since": 0, "until": 3600, "step_seconds": 600, "times": [], "gpus": [], "faults": []},
        "usage": {"rows": [], "others": None, "fleet": {}, "hidden_labels": []},
    }
    answers["readings"] |= readings or {}
    answers["usage"] |= usage or {}

    async def answer(request):
        found = answers[request.path.rpartition("/")[2]]
        return Response(503 if "error" in found else 200, json.dumps(found).encode(), "application/json")

    return answer
