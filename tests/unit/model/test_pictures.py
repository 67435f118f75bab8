"""Images on both back ends."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from app.settings import Settings
from graders.errors import ModelError, ModelUnavailableError
from graders.model import connect
from graders.model.cache import MemoryCache
from graders.model.pictures import LONGEST_SIDE, Picture, Showing, can_see
from graders.model.protocol import Message
from tests.support.fake_openai import SERVED
from tests.support.fake_server import as_read, images_in
from tests.support.service import STAND_IN
from tests.support.stand_in import Scripted


def file_of(image, kind="PNG", **options):
    image.save(file := BytesIO(), kind, **options)
    return file.getvalue()


RED, GREEN = (file_of(Image.new("RGB", (8, 8), colour)) for colour in ("red", "green"))


def asking(*images, name="frame 0"):
    shown = [Showing(f"Step {n}:", Picture.of(image, name)) for n, image in enumerate(images)]
    return [Message("system", "You judge."), *shown, Message("user", "Is it safe?")]


@pytest.fixture(params=["ollama", "openai"])
def server(request):
    return request.getfixturevalue(request.param)


def opened(server, **options):
    name = SERVED if server.url.endswith("/v1") else STAND_IN
    return connect(name, ollama_url=server.url, openai_url=server.url, **options)


def test_each_image_follows_its_text_and_is_only_named_in_the_record(server):
    server.vision = True
    with opened(server) as model:
        odds, call = model.log_odds("safe", asking(GREEN, RED))
    (body,) = server.chats
    assert (images_in(body), odds < 0) == ([GREEN, RED], True)
    read = "".join(message["content"] for message in as_read(body, sees=True))
    assert read.replace("\n", "") == "You judge.Step 0: wood Step 1: steel Is it safe?"
    assert "[user]\nStep 1:\n[image: frame 0]\n\n" in call.prompt
    assert Picture.of(RED).encoded[:16] not in repr(call)


def test_answers_are_remembered_by_the_images_content(server):
    server.vision = True
    prompts = asking(RED), asking(GREEN), asking(RED, name="frame 7")
    with opened(server, cache=MemoryCache()) as model:
        answers = [model.log_odds("safe", prompt) for prompt in prompts]
    assert [(odds > 0, call.cached) for odds, call in answers] == [
        (False, False),
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize("vision", [True, False])
def test_whether_a_model_sees_is_found_out_once(server, vision):
    server.vision = vision
    with opened(server) as model:
        assert model.sees is vision
        server.stop()
        assert model.using(None).sees is vision


def test_an_outage_makes_no_text_model(server):
    server.vision, server.fault, server.script = True, "crash", [(400, "restarting")] * 50
    with opened(server) as model:
        with pytest.raises(ModelUnavailableError):
            can_see(model)
        server.fault, server.script = None, []
        assert can_see(model)


def test_one_stray_error_makes_no_text_model(openai):
    openai.vision, openai.script = True, [(400, "try again")]
    with opened(openai) as model:
        assert model.sees


@pytest.mark.parametrize(
    "refusal",
    [
        (422, {"detail": "content: Input should be a valid string"}),
        (404, {"error": "No endpoints found"}),
        (500, {"error": {"message": "image input is not supported - hint: provide the mmproj"}}),
        (500, {"error": "this model is missing data required for image input"}),
    ],
)
def test_a_server_that_refuses_images_has_a_text_model(openai, refusal):
    openai.image_refusal = refusal
    with opened(openai) as model:
        assert not model.sees


def test_a_fault_on_images_alone_is_an_error_that_names_the_setting(openai):
    openai.image_refusal = 500, {"error": "out of memory while encoding the image"}
    with opened(openai) as model, pytest.raises(ModelError, match="GRADERS_VISION=off"):
        can_see(model)


@pytest.mark.parametrize(("version", "sees"), [("0.11", False), (None, True)])
def test_an_image_that_costs_no_tokens_was_dropped_if_the_server_is_known(
    openai, caplog, version, sees
):
    openai.drops_images, openai.version = True, version
    with opened(openai) as model:
        assert (model.sees, "GRADERS_VISION=off" in caplog.text) == (sees, sees)


def test_a_fussy_server_gets_images_in_its_own_dialect(openai):
    openai.vision, openai.rejects = True, {"system", "seed"}
    with opened(openai) as model:
        assert model.sees
        assert model.log_odds("safe", asking(RED, GREEN))[0] < 0
    assert [message["role"] for message in openai.chats[-1]["messages"]] == ["user"]


@pytest.mark.parametrize(("setting", "sees"), [("on", True), ("off", False)])
def test_the_setting_overrides_and_makes_its_own_identity(openai, monkeypatch, setting, sees):
    openai.vision, identities = not sees, set()
    for given in ("auto", setting):
        monkeypatch.setenv("GRADERS_VISION", given)
        with Settings.load(openai_url=openai.url).connect(SERVED) as model:
            identities.add(model.identity)
            assert model.sees is (sees if given == setting else not sees)
    assert len(identities) == 2


def test_no_setting_sends_images_to_a_text_model_of_ollamas(ollama):
    with opened(ollama, vision=True) as model:
        assert not model.sees


def test_a_users_text_cannot_stand_for_an_image(ollama):
    ollama.vision = True
    with opened(ollama) as model:
        model.log_odds("safe", [Message("user", "See [img-0].")])
    assert ollama.chats[0]["messages"][0]["content"] == "See [ img-0]."


def test_a_model_that_does_not_say_that_it_sees_gets_no_images():
    assert not can_see(Scripted(lambda *_: 0))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
@pytest.mark.parametrize("size", [(64, 32), (1600, 800)])
def test_any_image_is_sent_small_as_png_or_jpeg(kind, size):
    picture = Picture.of(file_of(Image.new("RGB", size, "red"), kind))
    with Image.open(BytesIO(picture.data)) as sent:
        assert picture.media_type == Image.MIME[sent.format]
        assert sent.format in ("PNG", "JPEG")
        assert sent.size == min(size, (LONGEST_SIDE, LONGEST_SIDE // 2))
        assert sent.getpixel((0, 0))[0] > 240


def test_a_turned_photo_is_sent_upright_and_a_depth_image_with_its_contrast():
    (turned := Image.Exif())[0x0112] = 6
    photo = Picture.of(file_of(Image.new("RGB", (64, 32)), "JPEG", exif=turned))
    depth = Picture.of(file_of(Image.fromarray(np.array([[1000, 4000]], np.uint16))))
    assert Image.open(BytesIO(photo.data)).size == (32, 64)
    assert np.asarray(Image.open(BytesIO(depth.data)))[0, :, 0].tolist() == [63, 255]
