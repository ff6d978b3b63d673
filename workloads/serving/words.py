"""What made-up prompts are made of.

Each word is one token, with or without a space before it, for Llama 3 and 4, Qwen, DeepSeek,
Mistral, SmolLM2, GPT-NeoX and GPT-2. So a prompt's length is known without a tokenizer.
"""

_TEXT = """
ability above accept access account action added address again against allow allowed almost along
always among amount another answer area around article author average away ball bank base because
before begin being below best better between bill black block board body book both break build
building built business call called camp capital card care case cases cast cause cell cent change
changes check child children city claim class clear close code collect color come comes coming
command comment common company complete conduct connect consider contact content continue contract
control correct cost count country course court cover create created cross current custom dark data
date days deal deep design details device direct disc display document does done down draw each
early economic effect either else email employ energy engine even event events ever every example
except exist expected extra face fact fail fair fall family fast father features felt field file
film final find fire five focus follow food foot force foreign form former forward found four free
friend friends front full function fund future game games general gets girl give given global goal
going good great ground group groups growth half hand hard having head health heart held help here
high history hold home host hour hours house human image import include inside install instead
interest issue issues item keep kind know known land language large last late later lead learn leave
left legal less level life light likely line link list little live local long look loss lost love
lower made main major make making many mark market mass match material mean media member members
mess message method mind miss model money month months mother move much multiple music must name
national natural near need network never news next night nothing number object offer office official
often once online open option order original outside pack page pain paper parent parts party pass
past path percent period person personal phone pick place plan played player point points policy
poll popular port position post power present press pretty price private probably problem process
product products program project property provided public pull quality question quick race range
rate rather read real really reason record regular release report request require required respect
respond response rest result results return review right risk river road role room round rules
running safe same school screen search season second section security seen select self sent series
service services share short should show side sign similar simple since sing single site size slow
small social soft soon sort sound source space special specific speed staff stand standard start
state states step still stone stop story strong subject success such super support system table take
talk target team term terms test text then these thing think third those though three through times
today tool total town track trade training true turn type until upon used user users using usually
value version very video view vote walk wall watch water ways week well went where whether while
white wide wind within without woman word words working works world worth written wrong years
"""
WORDS = tuple(_TEXT.split())
